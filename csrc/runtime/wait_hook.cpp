#include "runtime/wait_hook.h"

#include <atomic>

namespace softnpu {
namespace {

std::atomic<WaitHook> wait_hook = nullptr;
std::atomic<IdleHook> idle_hook = nullptr;

}  // namespace

void set_wait_hook(WaitHook hook) {
  wait_hook = hook;
}

void nap_through_hook(const std::function<void()>& nap) {
  if (const WaitHook hook = wait_hook) {
    hook(nap);
  } else {
    nap();
  }
}

void set_idle_hook(IdleHook hook) {
  idle_hook = hook;
}

void call_idle_hook() {
  if (const IdleHook hook = idle_hook) hook();
}

}  // namespace softnpu
