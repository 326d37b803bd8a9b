// Running an operator on host tensors. All of it needs a HostScope.
#pragma once

#include "backend/bridge/operator.h"
#include "backend/generator.h"

namespace softnpu {

// An operator with host aliases for arguments: the body of a bridged task.
struct HostCall {
  Stack operator()() const;

  const Operator* op;
  Stack arguments;
  std::optional<PhiloxState> draw;
};

// The operator's own kernel if it has one, else PyTorch's; widened if that lacks a 16-bit dtype.
void run_on_host(const Operator& op, Stack& stack);

// PyTorch's CPU kernel, as it is.
void run_cpu_kernel(const Operator& op, Stack& stack);

// PyTorch's CPU kernel, on copies of the `narrow` tensors in the dtype `wide`. What it returns or
// writes in that dtype is rounded back.
void run_converted(const Operator& op, Stack& stack, at::ScalarType narrow, at::ScalarType wide);

// run_converted from float16 or bfloat16 to float32, if any argument has one of them.
void run_widened(const Operator& op, Stack& stack);

// The first 16-bit floating-point dtype among the tensors.
std::optional<at::ScalarType> narrow_float_in(Values values);

}  // namespace softnpu
