// A float32 matrix product for kernels that are written in ATen.
#pragma once

#include <ATen/core/Tensor.h>

#include "backend/host_scope.h"

namespace softnpu {

// At full precision, whatever torch.set_float32_matmul_precision says.
inline at::Tensor exact_matmul(const at::Tensor& left, const at::Tensor& right) {
  if (float32_products_are_exact()) return left.matmul(right);
  return left.to(at::kDouble).matmul(right.to(at::kDouble)).to(at::kFloat);
}

}  // namespace softnpu
