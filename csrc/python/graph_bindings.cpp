// Graph capture, replay and the update of task groups.

#include <pybind11/stl.h>

#include "backend/graph.h"
#include "python/bindings.h"
#include "runtime/runtime.h"
#include "runtime/update.h"

namespace py = pybind11;

namespace softnpu {
namespace {

// The reference is weak, so that resetting a graph frees its memory even while handles remain.
struct GroupHandle {
  std::weak_ptr<MarkedGroup> group;
};

CaptureMode mode_named(const std::string& name) {
  if (name == "global") return CaptureMode::kGlobal;
  if (name == "thread_local") return CaptureMode::kThreadLocal;
  if (name == "relaxed") return CaptureMode::kRelaxed;
  throw Error(ErrorCode::kBadValue,
              "Unknown capture error mode. Expected `global`, `thread_local`, or `relaxed`, got ",
              name);
}

Capture& capture_on(const Stream& stream) {
  if (Capture* capture = Capture::on(stream)) return *capture;
  throw Error(ErrorCode::kBadValue, "A task group needs a stream that is being captured, and ",
              stream.label(), " is not.");
}

void bind_task_groups(py::module_& module) {
  const py::class_<GroupHandle> handle(module, "_NPUTaskGroupHandle");
  module.def("begin_task_group", [](const py::handle& stream) {
    capture_on(to_stream(stream)).begin_group(to_stream(stream));
  });
  module.def("end_task_group", [](const py::handle& stream) {
    return GroupHandle{capture_on(to_stream(stream)).end_group(to_stream(stream))};
  });
  module.def("begin_update", [](const py::handle& stream, const GroupHandle& handle) {
    std::shared_ptr<MarkedGroup> group = handle.group.lock();
    if (!group) throw Error(ErrorCode::kBadValue, "The task group's graph was reset or deleted.");
    begin_update(Runtime::get().scheduler(), to_stream(stream), std::move(group));
  });
  module.def("end_update", [](const py::handle& stream) {
    end_update(Runtime::get().scheduler(), to_stream(stream));
  });
  // Unlike torch.npu.Stream(), this never returns a stream that anyone else has.
  module.def("reserve_stream",
             [](int device) { return Runtime::get().device(device).acquire_stream().id(); });
  module.def("abandon_update", [](const py::handle& stream) {
    abandon_update(Runtime::get().scheduler(), to_stream(stream));
  });
}

}  // namespace

void bind_graphs(py::module_& module) {
  py::class_<NpuGraph>(module, "_NPUGraph")
      .def(py::init())
      .def("capture_begin",
           [](NpuGraph& graph, c10::MempoolId_t pool, const std::string& mode) {
             graph.capture_begin(pool, mode_named(mode));
           })
      .def("capture_end", &NpuGraph::capture_end)
      .def("replay", &NpuGraph::replay)
      .def("reset", &NpuGraph::reset)
      .def("pool", &NpuGraph::pool)
      .def("write_trace", [](NpuGraph& graph, const std::string& path) {
        if (graph.is_captured()) graph.debug_dump(path);
        return graph.is_captured();
      });
  module.def("new_pool_handle", &new_pool_handle);
  module.def("is_capturing",
             [](const py::handle& stream) { return Capture::on(to_stream(stream)) != nullptr; });
  bind_task_groups(module);
}

}  // namespace softnpu
