// The parts of c10d whose names depend on the version.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "compat/version.h"

namespace softnpu::compat {

#if SOFTNPU_TORCH_AT_LEAST(2, 13)
using PreMulSumSupplement = c10d::PreMulSumSupplement;
#else
using PreMulSumSupplement = c10d::NCCLPreMulSumSupplement;
#endif

}  // namespace softnpu::compat
