// What Python needs of the runtime beyond PyTorch's device-generic API.

#include <pybind11/stl.h>

#include "acl/handles.h"
#include "chips/facts.h"
#include "python/bindings.h"
#include "runtime/event.h"
#include "runtime/runtime.h"
#include "runtime/trace.h"

namespace py = pybind11;

namespace softnpu {
namespace {

void bind_chip(py::module_& module) {
  py::class_<Chip>(module, "Chip")
      .def_readonly("name", &Chip::name)
      .def_readonly("l2_cache", &Chip::l2_cache)
      .def_readonly("cube_cores", &Chip::cube_cores)
      .def_readonly("vector_cores", &Chip::vector_cores)
      .def_readonly("memory", &Chip::memory)
      .def_property_readonly("unified_buffer", &Chip::unified_buffer)
      .def_property_readonly("short_name", &Chip::short_name)
      .def_property_readonly("supports_triton",
                             [](const Chip& chip) { return chip.has(chips::kSupportsTriton); })
      .def_property_readonly("supports_bfloat16",
                             [](const Chip& chip) { return chip.has(chips::kSupportsBFloat16); });
  module.def("host_memory", &host_memory);
  module.def("chip", &current_chip);
  module.def("_npu_get_soc_version", [] { return current_chip().soc_version; });
  module.def("compatible_impl", &compatible_impl);
  module.def("set_compatible_impl", &set_compatible_impl);
}

void bind_devices(py::module_& module) {
  module.def("start", [] { set_current_device(current_device()); });
  module.def("started", &Runtime::started);
  module.def("in_bad_fork", &Runtime::in_bad_fork);
  module.attr("MAX_DEVICES") = kMaxDevices;
  module.def("device_count", &device_count);
  module.def("_npu_getDeviceCount", &device_count);
  module.def("current_device", &current_device);
  module.def("set_device", &set_current_device);
  module.def("is_dry_run", [] {
    return Runtime::started() ? Runtime::get().settings().scheduler.dry : read_dry_run();
  });
  module.def("device_memory", [] {
    return Runtime::started() ? Runtime::get().settings().device_memory
                              : read_settings().device_memory;
  });
}

void bind_streams(py::module_& module) {
  module.def("current_stream_id", [](int device) { return current_stream(device).id(); });
  module.def("handle_of_stream", [](const py::handle& stream) {
    return reinterpret_cast<std::uintptr_t>(&to_stream(stream));
  });
  module.def("stream_with_handle", [](std::uintptr_t handle) {
    const Stream& stream =
        acl::stream_of(reinterpret_cast<void*>(handle));  // NOLINT(performance-no-int-to-ptr)
    return std::pair(stream.device(), stream.id());
  });
  module.def("check_stream", [](const py::handle& stream) { to_stream(stream); });
  module.def("set_stream", [](const py::handle& stream) { set_current_stream(to_stream(stream)); });
  py::class_<ExternalEvent>(module, "ExternalEvent")
      .def(py::init([] { return ExternalEvent(Runtime::get().scheduler()); }))
      .def("record",
           [](ExternalEvent& event, const py::handle& stream) { event.record(to_stream(stream)); })
      .def("wait", [](ExternalEvent& event, const py::handle& stream) {
        event.make_wait(to_stream(stream));
      });
}

// Task names and file names need not be valid UTF-8.
py::object to_text(std::string_view bytes) {
  return py::bytes(bytes.data(), bytes.size()).attr("decode")("utf-8", "replace");
}

py::tuple to_python(const TracedTask& task) {
  py::list tensors;
  for (const TaskTensor& tensor : task.tensors)
    tensors.append(py::make_tuple(tensor.dtype, tensor.sizes, tensor.mode == Access::Mode::kWrite));
  return py::make_tuple(
      to_text(task.name), task.device, task.stream, kind_name(task.kind), tensors,
      task.site != nullptr ? to_text(task.site->innermost) : py::object(py::none()));
}

void bind_trace(py::module_& module) {
  py::class_<Trace, std::shared_ptr<Trace>>(module, "Trace")
      .def(py::init([] {
        auto trace = std::make_shared<Trace>();
        Observers::attach(trace);
        return trace;
      }))
      .def("close", [](const Trace& trace) { Observers::detach(trace); })
      .def("take", [](Trace& trace) {
        py::list tasks;
        for (const TracedTask& task : trace.take()) tasks.append(to_python(task));
        return tasks;
      });
}

}  // namespace

Stream& to_stream(const py::handle& stream) {
  return Runtime::get()
      .device(stream.attr("device_index").cast<int>())
      .stream(stream.attr("stream_id").cast<std::int64_t>());
}

void bind_runtime(py::module_& module) {
  py::enum_<ErrorCode>(module, "ErrorCode")
      .value("BAD_PARAMETER", ErrorCode::kBadParameter)
      .value("BAD_TYPE", ErrorCode::kBadType)
      .value("BAD_VALUE", ErrorCode::kBadValue)
      .value("NOT_SUPPORTED", ErrorCode::kNotSupported)
      .value("UNAVAILABLE", ErrorCode::kUnavailable);
  module.def("error_suffix", &error_suffix);
  bind_chip(module);
  bind_devices(module);
  bind_streams(module);
  bind_trace(module);
}

}  // namespace softnpu
