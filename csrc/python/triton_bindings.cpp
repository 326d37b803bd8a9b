// Triton kernels, as python/softnpu/triton records them.

#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

#include "backend/rules.h"
#include "backend/triton_kernel.h"
#include "python/bindings.h"
#include "runtime/runtime.h"

namespace py = pybind11;

namespace softnpu {
namespace {

// A dtype and a shape.
using RecordedValue = std::pair<std::string, std::vector<std::int64_t>>;
// The fields of a triton::Instruction.
using RecordedInstruction = std::tuple<std::string, int, std::vector<int>,
                                       std::vector<std::int64_t>, std::string, std::string>;

TritonKernel make_triton_kernel(std::string name, std::vector<std::string> parameter_names,
                                std::vector<bool> written,
                                const std::vector<RecordedValue>& recorded_values,
                                const std::vector<RecordedInstruction>& recorded_instructions) {
  std::vector<triton::Value> values;
  values.reserve(recorded_values.size());
  for (const auto& [dtype, shape] : recorded_values)
    values.push_back({triton::dtype_named(dtype), shape});
  std::vector<triton::Instruction> instructions;
  instructions.reserve(recorded_instructions.size());
  for (const auto& [op, result, operands, attributes, text, location] : recorded_instructions)
    instructions.push_back({triton::op_named(op), result, operands, attributes, text, location});
  return {{std::move(name), std::move(parameter_names), std::move(values), std::move(instructions)},
          std::move(written)};
}

TritonKernel::Argument to_triton_argument(const py::handle& object) {
  if (THPVariable_Check(object.ptr())) return THPVariable_Unpack(object.ptr());
  if (PyFloat_Check(object.ptr())) return PyFloat_AS_DOUBLE(object.ptr());
  // An unsigned number may use all 64 bits.
  const auto bits = static_cast<std::int64_t>(PyLong_AsUnsignedLongLongMask(object.ptr()));
  if (PyErr_Occurred() != nullptr) throw py::error_already_set();
  return bits;
}

void launch_triton_kernel(const TritonKernel& kernel, triton::Grid grid, const py::list& objects) {
  HANDLE_TH_ERRORS
  std::vector<TritonKernel::Argument> arguments;
  arguments.reserve(objects.size());
  for (const py::handle& object : objects) arguments.push_back(to_triton_argument(object));
  {
    const py::gil_scoped_release release;
    kernel.launch(grid, arguments);
  }
  END_HANDLE_TH_ERRORS_PYBIND
}

}  // namespace

void bind_triton(py::module_& module) {
  py::class_<TritonKernel>(module, "TritonKernel")
      .def(py::init(&make_triton_kernel))
      .def("launch", &launch_triton_kernel);
  module.def("report_triton_float64", [](const std::string& kernel, const std::string& location) {
    report_broken("triton-float64", kernel, location);
  });
  module.def("report_triton_tile",
             [](const std::string& kernel, const std::string& location, std::size_t bytes) {
               report_broken("triton-buffer", kernel, 8 * bytes,
                             8 * current_chip().unified_buffer(), location);
             });
}

}  // namespace softnpu
