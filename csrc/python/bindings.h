// The parts of torch_npu._C.
#pragma once

#include <pybind11/pybind11.h>

namespace softnpu {

void bind_runtime(pybind11::module_& module);
void bind_backend(pybind11::module_& module);

}  // namespace softnpu
