// A float32 matrix product for kernels that are written in ATen.
#pragma once

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>

namespace softnpu {

// torch.set_float32_matmul_precision can let the CPU multiply float32 in fewer bits. That setting
// means nothing to the chip, and may change while a task waits, so float64 is used while it is on.
inline at::Tensor exact_matmul(const at::Tensor& left, const at::Tensor& right) {
  const auto precision =
      at::globalContext().float32Precision(at::Float32Backend::MKLDNN, at::Float32Op::MATMUL);
  if (precision != at::Float32Precision::BF16 && precision != at::Float32Precision::TF32)
    return left.matmul(right);
  return left.to(at::kDouble).matmul(right.to(at::kDouble)).to(at::kFloat);
}

}  // namespace softnpu
