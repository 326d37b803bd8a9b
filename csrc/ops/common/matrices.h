// Host tensors of 2 or 3 dimensions as the matrix kernels take them.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/matmul.h"

namespace softnpu {

inline kernels::Matrices matrices(const at::Tensor& tensor) {
  return {.data = tensor.data_ptr(),
          .batch_stride = tensor.dim() == 3 ? tensor.stride(0) : 0,
          .row_stride = tensor.stride(-2),
          .column_stride = tensor.stride(-1)};
}

inline at::Tensor with_a_unit_stride(const at::Tensor& tensor) {
  if (tensor.stride(-1) == 1 || tensor.stride(-2) == 1) return tensor;
  return tensor.clone(at::MemoryFormat::Contiguous);
}

}  // namespace softnpu
