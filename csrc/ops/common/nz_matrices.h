// Matrices in a FRACTAL_NZ storage, for kernels that read them as they lie.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "kernels/matmul.h"

namespace softnpu {

struct NzMatrices {
  // Nothing unless the tensor is one or more of its storage's matrices, whole or transposed.
  static std::optional<NzMatrices> of(const at::Tensor& tensor);
  // From the one numbered `first` on. `alias` is any host alias in the storage.
  kernels::Matrices in(const at::Tensor& alias, std::int64_t first = 0) const;

  kernels::Matrices strides;
  std::int64_t first_byte = 0;
};

}  // namespace softnpu
