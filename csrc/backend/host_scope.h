// The thread state in which a task's body calls PyTorch's CPU kernels.
#pragma once

#include <ATen/record_function.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <optional>

#include "kernels/contention.h"

namespace softnpu {

bool flushes_denormals();

// The settings that CPU kernels read from their thread. A task takes them at its launch, so that
// it computes the same on whichever thread it runs, and whenever.
struct ThreadSettings {
  static ThreadSettings current();

  int threads = 1;              // torch.set_num_threads
  bool flush_denormal = false;  // torch.set_flush_denormal
};

// While it lives, ATen calls on this thread go straight to CPU kernels, whatever modes (autograd,
// autocast, Python's) the thread is in, and run with the given settings.
class HostScope {
 public:
  explicit HostScope(ThreadSettings settings = ThreadSettings::current());
  ~HostScope();
  HostScope(const HostScope&) = delete;
  HostScope& operator=(const HostScope&) = delete;

 private:
  const ThreadSettings previous_;
  const ThreadSettings settings_;
  std::optional<kernels::ContentionWatch> watch_{std::in_place};
  c10::impl::ForceDispatchKeyGuard keys_;
  // Profilers and the checker see the task instead. The guard is slow, so it needs one of those.
  std::optional<at::DisableRecordFunctionGuard> unobserved_;
};

// torch.set_float32_matmul_precision and torch.backends.mkldnn can let the CPU multiply float32 in
// fewer bits. Those settings are the process's, may change while a task waits, and mean nothing to
// the chip, so while this is false a kernel multiplies in float64.
bool float32_products_are_exact();

// Ends this thread's OpenMP team, if it has one. While more team members exist than cores, they
// sleep between kernels instead of spinning, which slows a step of small kernels by a fifth.
void dismiss_team();

}  // namespace softnpu
