// Every blocking call of the runtime sleeps through one hook, so that an embedding interpreter
// can drop its lock meanwhile and notice Ctrl-C.
#pragma once

#include <functional>

namespace softnpu {

// The hook must call `nap` once, which sleeps for at most a few tens of milliseconds. The hook may
// throw afterwards, which abandons the wait. No runtime lock is held around it.
using WaitHook = void (*)(const std::function<void()>& nap);

void set_wait_hook(WaitHook hook);
void nap_through_hook(const std::function<void()>& nap);

// The executor calls this once it has had no work for a few milliseconds.
using IdleHook = void (*)();

void set_idle_hook(IdleHook hook);
void call_idle_hook();

}  // namespace softnpu
