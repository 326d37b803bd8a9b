// Python functions as tasks: host callbacks, and the bodies of softnpu.launch.

#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "python/bindings.h"
#include "python/interpreter.h"
#include "runtime/runtime.h"
#include "softnpu/launch.h"

namespace py = pybind11;

namespace softnpu {
namespace {

// A callback may block and may use the device, so it runs on the callback thread.
void launch_callback(const py::handle& stream, py::function function) {
  Stream& target = to_stream(stream);
  const auto call = [held = share_with_tasks(std::move(function)), device = target.device()] {
    restore_current_device(device);
    with_python([&] {
      // Keeps the thread's Python state, which would otherwise be made anew for each callback.
      static thread_local const PyGILState_STATE kept = PyGILState_Ensure();
      static_cast<void>(kept);
      Py_XDECREF(PyObject_CallNoArgs(held.get()));
      if (PyErr_Occurred() != nullptr) PyErr_WriteUnraisable(held.get());
    });
  };
  Runtime::get().scheduler().launch(target, {.name = "HostCallback",
                                             .kind = TaskKind::kHostCallback,
                                             .body = call,
                                             .worker = kCallbackThread});
}

// Moves the views into a new tuple. Returns null, with a Python error set, if that fails.
PyObject* to_tuple(std::vector<at::Tensor> views) noexcept {
  try {
    py::tuple tuple(views.size());
    for (std::size_t index = 0; index < views.size(); ++index) tuple[index] = views[index];
    return tuple.release().ptr();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
    return nullptr;
  }
}

// `function` returns bytes that describe its failure, and empty bytes if it succeeded.
std::string call_body(PyObject* function, std::vector<at::Tensor> views) {
  PyObject* arguments = to_tuple(std::move(views));
  PyObject* result = arguments != nullptr ? PyObject_CallObject(function, arguments) : nullptr;
  const char* text = result != nullptr ? PyBytes_AsString(result) : nullptr;
  std::string failure = text != nullptr ? text : "its body was interrupted.";
  if (PyErr_Occurred() != nullptr) {
    // A body that runs on the main thread receives Ctrl-C, which is meant for the program.
    const bool is_ctrl_c = PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) != 0;
    is_ctrl_c ? PyErr_Clear() : PyErr_WriteUnraisable(function);
    if (is_ctrl_c) PyErr_SetInterrupt();
  }
  Py_XDECREF(result);
  Py_XDECREF(arguments);
  return failure;
}

std::vector<at::Tensor> none_as_undefined(const std::vector<std::optional<at::Tensor>>& tensors) {
  std::vector<at::Tensor> result;
  result.reserve(tensors.size());
  for (const auto& tensor : tensors) result.push_back(tensor.value_or(at::Tensor()));
  return result;
}

// A body is a kernel, so it runs where kernels do: on this thread, or on the executor. That lets
// it stand in a task group, and lets a host callback wait for it.
void launch_python_task(const std::string& name, py::function function,
                        const std::vector<std::optional<at::Tensor>>& reads,
                        const std::vector<std::optional<at::Tensor>>& writes) {
  launch(name, none_as_undefined(reads), none_as_undefined(writes),
         [held = share_with_tasks(std::move(function))](std::vector<at::Tensor> views,
                                                        std::vector<at::Tensor> written) {
           std::ranges::move(written, std::back_inserter(views));
           std::string failure = "it was still queued when Python exited, so it did not run.";
           with_python([&] { failure = call_body(held.get(), std::move(views)); });
           if (!failure.empty()) throw std::runtime_error(failure);
         });
}

}  // namespace

void bind_tasks(py::module_& module) {
  module.def("launch_callback", &launch_callback);
  module.def("launch_task", torch::wrap_pybind_function(launch_python_task));
}

}  // namespace softnpu
