#include <unistd.h>

#include "python/bindings.h"
#include "runtime/runtime.h"
#include "runtime/wait_hook.h"

namespace py = pybind11;

namespace softnpu {
namespace {

// Every wait of the runtime comes through here. The GIL is released because the awaited tasks may
// run Python code, and signals are checked afterwards so that Ctrl-C ends the wait.
void nap_without_the_gil(const std::function<void()>& nap) {
  if (Py_IsInitialized() == 0) return nap();
  if (PyGILState_Check() != 0) {
    const py::gil_scoped_release release;
    nap();
  } else {
    nap();
  }
  if (gettid() != getpid()) return;  // Python handles signals on the main thread alone.
  const py::gil_scoped_acquire acquire;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

}  // namespace
}  // namespace softnpu

PYBIND11_MODULE(_C, module) {
  softnpu::set_wait_hook(softnpu::nap_without_the_gil);
  // Earlier than the runtime's own exit handler, so no task runs while PyTorch is torn down.
  Py_AtExit(softnpu::Runtime::shut_down);
  softnpu::report_call_sites();
  softnpu::bind_runtime(module);
  softnpu::bind_backend(module);
  softnpu::bind_rules(module);
  softnpu::bind_memory(module);
  softnpu::bind_graphs(module);
  softnpu::bind_tasks(module);
  softnpu::bind_triton(module);
  softnpu::bind_lifetime(module);
  softnpu::bind_distributed(module);
  softnpu::bind_profiler(module);
}
