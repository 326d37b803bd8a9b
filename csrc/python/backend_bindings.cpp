// The bindings that need PyTorch's types.

#include <torch/csrc/utils/pybind.h>

#include "backend/generator.h"
#include "backend/install.h"
#include "kernels/isa.h"
#include "python/bindings.h"

namespace softnpu {

void bind_backend(pybind11::module_& module) {
  module.def("install", &install);
  module.def("apply_isa_setting", &apply_isa_setting);
  module.def("available_isas", &kernels::available_isas);
  module.def("select_isa", &kernels::select_isa);
  module.def("default_generator", [](int device) { return default_generator(device); });
}

}  // namespace softnpu
