#include <pybind11/chrono.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "distributed/process_group.h"
#include "python/bindings.h"

namespace py = pybind11;

namespace softnpu {
namespace {

using Options = ProcessGroupHccl::Options;

// PyTorch's wheel lacks Gloo's headers, so the transport is made through Python.
c10::intrusive_ptr<ProcessGroupHccl> connect(const py::object& store, int rank, int size,
                                             const Options& options) {
  check_config(options.hccl_config);
  const py::object transport = py::module_::import("torch_npu.distributed._backend")
                                   .attr("connect")(store, rank, size, options.timeout);
  c10::intrusive_ptr<c10d::Backend> gloo;
  if (!transport.is_none()) gloo = transport.cast<c10::intrusive_ptr<c10d::Backend>>();
  return c10::make_intrusive<ProcessGroupHccl>(
      std::make_shared<Communicator>(rank, size, std::move(gloo)), options);
}

}  // namespace

void bind_distributed(py::module_& module) {
  module.def("drain_collectives", &TransferQueue::drain_all);
  py::module_ c10d = module.def_submodule("_distributed_c10d");
  py::class_<ProcessGroupHccl, c10d::Backend, c10::intrusive_ptr<ProcessGroupHccl>> group(
      c10d, "ProcessGroupHCCL");

  py::class_<Options, c10d::Backend::Options, c10::intrusive_ptr<Options>>(group, "Options")
      .def(py::init<>())
      .def("__copy__", [](const Options& options) { return c10::make_intrusive<Options>(options); })
      .def_readwrite("hccl_config", &Options::hccl_config)
      .def_readwrite("op_timeout", &Options::op_timeout)
      .def_readwrite("is_high_priority_stream", &Options::is_high_priority_stream)
      .def_readwrite("_stands_in_for_gloo", &Options::stands_in_for_gloo)
      .def_readwrite("group_id", &Options::group_id);

  group
      .def(py::init(&connect), py::arg("store"), py::arg("rank"), py::arg("size"),
           py::arg("options"))
      .def(py::init(
               [](const py::object& store, int rank, int size, std::chrono::milliseconds timeout) {
                 Options options;
                 options.timeout = timeout;
                 return connect(store, rank, size, options);
               }),
           py::arg("store"), py::arg("rank"), py::arg("size"),
           py::arg("timeout") = kBackendDefaultTimeout)
      .def("_group_start", &ProcessGroupHccl::startCoalescing)
      .def("_group_end", [](ProcessGroupHccl& self) { self.endCoalescing(); })
      .def_property_readonly("options", &ProcessGroupHccl::getBackendOptions)
      .def(
          "get_hccl_comm_name",
          [](ProcessGroupHccl& self, int rank, bool initialise) {
            TORCH_CHECK(rank >= 0, "Invalid rank ", rank);
            return self.communicator_name(initialise);
          },
          py::arg("rankid"), py::arg("init_comm") = true);
}

}  // namespace softnpu
