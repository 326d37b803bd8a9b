#include "backend/host_scope.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <omp.h>

#include <cstdint>

#include "compat/precision.h"

namespace softnpu {
namespace {

using c10::DispatchKey;

constexpr c10::DispatchKeySet kIncludedOnHost{DispatchKey::BackendSelect};
constexpr c10::DispatchKeySet kExcludedOnHost = c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                                c10::autocast_dispatch_keyset | c10::python_ks;

void change(const ThreadSettings& from, const ThreadSettings& to) {
  if (from.threads != to.threads) omp_set_num_threads(to.threads);
  if (from.flush_denormal != to.flush_denormal)
    at::globalContext().setFlushDenormal(to.flush_denormal);
}

}  // namespace

// PyTorch can set this mode of the floating-point unit, but has no function that reads it.
bool flushes_denormals() {
#if defined(__x86_64__)
  constexpr unsigned kFlushToZero = 1U << 15;
  return (__builtin_ia32_stmxcsr() & kFlushToZero) != 0;
#elif defined(__aarch64__)
  constexpr std::uint64_t kFlushToZero = 1U << 24;
  std::uint64_t control = 0;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  return (control & kFlushToZero) != 0;
#else
  return false;
#endif
}

ThreadSettings ThreadSettings::current() {
  return {.threads = at::get_num_threads(), .flush_denormal = flushes_denormals()};
}

HostScope::HostScope(ThreadSettings settings)
    : previous_(ThreadSettings::current()),
      settings_(settings),
      keys_(kIncludedOnHost, kExcludedOnHost) {
  if (at::hasCallbacks()) unobserved_.emplace();
  change(previous_, settings_);
}

HostScope::~HostScope() {
  watch_.reset();  // While the team still has the task's size.
  change(settings_, previous_);
}

bool float32_products_are_exact() {
  return !compat::reduces_float32_precision();
}

void dismiss_team() {
  omp_pause_resource_all(omp_pause_soft);
}

}  // namespace softnpu
