// Lets a thread join the profile that another one started, which PyTorch offers only in C++.

#include <torch/csrc/autograd/profiler_kineto.h>

#include <utility>

#include "python/bindings.h"

namespace softnpu {

void bind_profiler(pybind11::module_& module) {
  namespace profiler = torch::autograd::profiler;
  static thread_local bool has_joined = false;
  module.def("join_profile", [] {
    if (!profiler::isProfilerEnabledInMainThread()) return false;
    if (!torch::profiler::impl::profilerEnabled()) {
      profiler::enableProfilerInChildThread();
      has_joined = true;
    }
    return true;
  });
  module.def("leave_profile", [] {
    if (std::exchange(has_joined, false)) profiler::disableProfilerInChildThread();
  });
}

}  // namespace softnpu
