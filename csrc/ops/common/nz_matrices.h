// Describes matrices in a FRACTAL_NZ storage, for kernels that read them without unpacking.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "kernels/matmul.h"

namespace softnpu {

struct NzMatrices {
  // Returns nullopt unless the tensor is one or more whole matrices of its storage, which may be
  // transposed.
  static std::optional<NzMatrices> of(const at::Tensor& tensor);
  // The physical bytes of those matrices, which are what a task should declare that it reads.
  at::Tensor bytes_in(const at::Tensor& tensor) const;
  // The matrices from number `first` on. `alias` is any host alias of the tensor's storage.
  kernels::Matrices in(const at::Tensor& alias, std::int64_t first = 0) const;

  kernels::Matrices strides;
  std::int64_t first_byte = 0;
  std::int64_t matrix_bytes = 0;
};

// A plain copy of a host alias of the weight, with its rows or its columns contiguous as they were.
at::Tensor unpacked_matrices(const kernels::Matrices& matrices, const at::Tensor& weight);

}  // namespace softnpu
