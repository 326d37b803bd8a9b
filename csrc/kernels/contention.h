// Keeps OpenMP's threads from spinning while others want the cores.
//
// Between kernels the threads spin, which on an idle machine starts the next one soonest. On a busy
// one, a thread spins through its whole time slice while the teammate that it waits for has no
// core, and a step of small kernels gets ten times slower. So the team's waits for a core are
// watched, and while they are long the threads sleep instead.
#pragma once

#include <chrono>
#include <optional>

namespace softnpu::kernels {

// Surrounds a piece of work. If that took long, it looks at how the calling thread's team fared.
class ContentionWatch {
 public:
  ContentionWatch();
  ~ContentionWatch();
  ContentionWatch(const ContentionWatch&) = delete;
  ContentionWatch& operator=(const ContentionWatch&) = delete;

 private:
  std::optional<std::chrono::steady_clock::time_point> start_;  // Only if a look is due.
};

}  // namespace softnpu::kernels
