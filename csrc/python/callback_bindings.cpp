// Python functions as tasks. They run on the callback thread, and hold their stream meanwhile.

#include <chrono>
#include <shared_mutex>

#include "python/bindings.h"
#include "runtime/runtime.h"

namespace py = pybind11;

namespace softnpu {
namespace {

// A thread that asks for the interpreter's lock during finalisation is killed, and the process with
// it. So each use of Python here holds this, and exit closes it first.
struct Gate {
  std::shared_timed_mutex mutex;
  std::atomic<bool> closed = false;
};

Gate& gate() {
  static auto* instance = new Gate;  // Never destroyed: the callback thread outlives exit.
  return *instance;
}

template <typename Use>
void with_python(const Use& use) {
  if (gate().closed) return;
  const std::shared_lock inside(gate().mutex);
  if (gate().closed) return;
  const py::gil_scoped_acquire acquire;
  use();
}

void stop_callbacks() {
  constexpr std::chrono::seconds kPatience{5};
  const py::gil_scoped_release release;
  gate().closed = true;
  const std::unique_lock drained(gate().mutex, kPatience);
}

void launch_callback(const py::handle& stream, py::function function) {
  const std::shared_ptr<PyObject> held(
      function.release().ptr(), [](PyObject* object) { with_python([=] { Py_DECREF(object); }); });
  Stream& target = to_stream(stream);
  const auto call = [held, device = target.device()] {
    restore_current_device(device);
    with_python([&] {
      // Keeps the thread's Python state, which would otherwise be made anew for each callback.
      static thread_local const bool kept = (py::gil_scoped_acquire().inc_ref(), true);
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

}  // namespace

void bind_callbacks(py::module_& module) {
  module.def("launch_callback", &launch_callback);
  module.def("stop_callbacks", &stop_callbacks);
}

}  // namespace softnpu
