// Keeps OpenMP's threads from spinning while others want the cores.
//
// Between kernels the threads spin, which on an idle machine starts the next one soonest. On a busy
// one, a thread spins through its whole time slice while the teammate that it waits for has no
// core, and a step of small kernels gets ten times slower. So the team's waits for a core are
// watched, and while they are long the threads sleep instead.
#pragma once

namespace softnpu::kernels {

// Call this after work that took a millisecond or more, on the thread whose team did it.
void watch_for_contention();

// Whether the threads now sleep between kernels.
bool yields_cores();

}  // namespace softnpu::kernels
