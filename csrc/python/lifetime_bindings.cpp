// What must happen when the device starts, and before the interpreter exits.

#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/utils/device_lazy_init.h>

#include <chrono>
#include <future>
#include <thread>

#include "compat/autograd.h"
#include "python/bindings.h"
#include "python/interpreter.h"
#include "runtime/runtime.h"

namespace py = pybind11;
namespace autograd = torch::autograd;

namespace softnpu {
namespace {

// An autograd node that does nothing, on the thread that serves its gradient's device.
struct Barrier final : autograd::Node {
  explicit Barrier(const at::Tensor& gradient) { add_input_metadata(gradient); }
  autograd::variable_list apply(autograd::variable_list&& /*gradients*/) override { return {}; }
};

// The engine has no public way to ask whether its threads exist.
struct EngineThreads : autograd::Engine {
  static int count() {
    return static_cast<int>((get_default_engine().*&EngineThreads::device_ready_queues_).size());
  }
};

// A device's autograd thread frees a backward pass's state after `backward` has returned. That
// state holds Python objects, and asking for the GIL during finalisation aborts the process. A
// thread serves its queue in order, so once it has run a Barrier it has freed all earlier state.
void wait_for_autograd_threads() {
  const int devices = std::min(EngineThreads::count(), device_count());
  if (devices == 0) return;
  std::packaged_task<void()> pass_barriers([devices] {
    for (int device = 0; device < devices; ++device) {
      const at::Tensor gradient =
          at::empty({0}, at::TensorOptions().device(c10::kPrivateUse1, device));
      autograd::Engine::get_default_engine().execute(
          {autograd::Edge(compat::make_node<Barrier>(gradient), 0)}, {gradient},
          /*keep_graph=*/false, /*create_graph=*/false, /*accumulate_grad=*/true);
    }
  });
  const std::future<void> passed = pass_barriers.get_future();
  // A new thread has no Python objects in its thread-local state for the pass to copy. It can also
  // be left behind if a daemon thread's backward pass never ends.
  std::thread(std::move(pass_barriers)).detach();
  constexpr std::chrono::seconds kPatience{10};
  const py::gil_scoped_release release;
  // An error is not collected: the engine refuses to run in a forked child, which has no threads.
  passed.wait_for(kPatience);
}

void prepare_for_exit() {
  if (!Runtime::started()) return;
  wait_for_autograd_threads();
  if (!close_python_calls()) Runtime::get().scheduler().abandon_executor();
}

}  // namespace

void bind_lifetime(py::module_& module) {
  // Until PyTorch is told this, torch.accelerator.synchronize and its siblings return at once.
  module.def("mark_initialized",
             [] { torch::utils::set_requires_device_init(c10::kPrivateUse1, false); });
  module.def("prepare_for_exit", &prepare_for_exit);
}

}  // namespace softnpu
