// The dispatcher's kernels for a custom operator. Each replaces the arguments on the stack by the
// results.
#pragma once

#include "ops/framework/define.h"

namespace softnpu {

// Runs on the device, on fake tensors or, if there is no device, on the CPU.
void run_custom(const CustomOperator& op, const c10::OperatorHandle& handle, Stack& stack);

void run_with_autograd(const CustomOperator& op, const c10::OperatorHandle& handle, Stack& stack);
// Throws if a name in the operator's Backward matches nothing.
void check_backward(const CustomOperator& op);

// torch.compile needs graphs without writes, and cannot by itself remove those of an operator that
// returns what it writes. So run_functionalized calls a twin of the operator, run_on_copies, which
// writes to copies and returns them.
c10::FunctionSchema functional_twin_of(const c10::FunctionSchema& schema);
void run_functionalized(const CustomOperator& op, const c10::OperatorHandle& handle, Stack& stack);
void run_on_copies(const CustomOperator& op, const c10::OperatorHandle& handle, Stack& stack);

inline bool writes(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

}  // namespace softnpu
