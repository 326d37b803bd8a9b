// Ways to run an operator on CPU tensors. Each needs a HostScope, takes the arguments from `stack`
// and leaves the results there.
#pragma once

#include "backend/bridge/operator.h"

namespace softnpu {

// softnpu's kernel if the operator has one. Otherwise PyTorch's, in float32 if it lacks a 16-bit
// dtype.
void run_on_host(const Operator& op, Stack& stack);

// PyTorch's CPU kernel, as it is.
void run_cpu_kernel(const Operator& op, Stack& stack);

// PyTorch's CPU kernel, on copies of the `narrow` tensors in the dtype `wide`. What it returns or
// writes in that dtype is rounded back.
void run_converted(const Operator& op, Stack& stack, at::ScalarType narrow, at::ScalarType wide);

// run_converted from float16 or bfloat16 to float32, if any argument has one of them.
void run_widened(const Operator& op, Stack& stack);

// For an operator that is made of matrix products or convolutions. 16-bit arguments are widened,
// as PyTorch's kernels for them are slow and coarse, and float32 is multiplied at full precision.
void run_product(const Operator& op, Stack& stack);

// For a kernel that was given `converted` copies of some `originals`: copies what it wrote into the
// originals, and puts those in the place of their copies among the `results`.
void write_back(const Operator& op, Values originals, Values converted, Stack& results);

// The first 16-bit floating-point dtype among the tensors.
std::optional<at::ScalarType> narrow_float_in(Values values);

}  // namespace softnpu
