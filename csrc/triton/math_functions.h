// The functions of `tl.math` and of the vendor's `libdevice`.
#pragma once

#include <string_view>

#include "kernels/element.h"

namespace softnpu::triton {

struct MathFunction {
  std::string_view name;
  // Ignores the arguments that it does not take.
  double (*exact)(double x, double y, double z);
  // If not null, a faster form for float32 lanes and one argument.
  void (*on_lanes)(const float* source, float* target, kernels::Index count) = nullptr;
};

// Throws std::invalid_argument if there is none.
const MathFunction& math_function_named(std::string_view name);

}  // namespace softnpu::triton
