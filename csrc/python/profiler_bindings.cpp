// Lets a thread join the profile that another one started, as autograd's threads do.
//
// PyTorch's enableProfilerInChildThread is not used: it makes the first thread lose the handle of
// its callback, so that every later profile records each operator twice.

#include <ATen/record_function.h>
#include <c10/util/ThreadLocalDebugInfo.h>

#include "python/bindings.h"

namespace softnpu {
namespace {

// What the thread that makes this reports its operators to.
class ProfilingState {
 public:
  void apply_to_this_thread() const {
    c10::ThreadLocalDebugInfo::_forceCurrentDebugInfo(profiler_);
    at::set_record_function_tls_(callbacks_);
  }

 private:
  std::shared_ptr<c10::ThreadLocalDebugInfo> profiler_ = c10::ThreadLocalDebugInfo::current();
  at::RecordFunctionTLS callbacks_ = at::get_record_function_tls_();
};

}  // namespace

void bind_profiler(pybind11::module_& module) {
  pybind11::class_<ProfilingState>(module, "ProfilingState")
      .def(pybind11::init<>())
      .def("apply_to_this_thread", &ProfilingState::apply_to_this_thread);
}

}  // namespace softnpu
