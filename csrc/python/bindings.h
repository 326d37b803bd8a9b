// The parts of torch_npu._C.
#pragma once

#include <pybind11/pybind11.h>

namespace softnpu {

void bind_runtime(pybind11::module_& module);
void bind_backend(pybind11::module_& module);
void bind_rules(pybind11::module_& module);
void bind_memory(pybind11::module_& module);
void bind_memory_history(pybind11::module_& module);
void bind_graphs(pybind11::module_& module);
void bind_tasks(pybind11::module_& module);
void bind_triton(pybind11::module_& module);
void bind_lifetime(pybind11::module_& module);
void bind_distributed(pybind11::module_& module);
void bind_profiler(pybind11::module_& module);
void report_call_sites();

class Stream;
// The runtime's stream that a torch.Stream stands for.
Stream& to_stream(const pybind11::handle& stream);

}  // namespace softnpu
