#include "runtime/wait_hook.h"

#include <atomic>

namespace softnpu {
namespace {

std::atomic<WaitHook> wait_hook = nullptr;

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

}  // namespace softnpu
