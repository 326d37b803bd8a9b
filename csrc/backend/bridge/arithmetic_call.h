// Small sums, differences, products and quotients of floats. PyTorch's kernel for them spends
// nearly all its time on aliases and set-up, so these tasks hold plain pointers. The results are
// the same.
#pragma once

#include <optional>

#include "backend/bridge/operator.h"
#include "backend/launch.h"
#include "kernels/lanes.h"

namespace softnpu {

// The operation, if every call with these arguments' signature may be run so.
std::optional<kernels::Arithmetic> plain_arithmetic(const Operator& op, Values arguments);

// Launches the call, unless a scalar's value or the thread's settings rule that out.
bool try_launch_arithmetic(kernels::Arithmetic operation, Values arguments, const at::Tensor& out,
                           Launch& launch);

}  // namespace softnpu
