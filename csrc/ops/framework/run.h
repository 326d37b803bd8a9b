// The dispatcher's kernels for a custom operator. Each replaces the arguments by the results.
#pragma once

#include "ops/framework/define.h"

namespace softnpu {

// On the device, on fake tensors or, with no device, on the CPU.
void run_custom(const CustomOperator& op, const c10::OperatorHandle& handle, Stack& stack);
void run_with_autograd(const CustomOperator& op, const c10::OperatorHandle& handle, Stack& stack);

}  // namespace softnpu
