// Host tensors as the row kernels take them.
#pragma once

#include "kernels/rows.h"
#include "ops/common/elements.h"

namespace softnpu {

// Returns the tensor if its rows are contiguous or it is undefined, and a copy otherwise.
inline at::Tensor with_whole_rows(const at::Tensor& tensor) {
  return !tensor.defined() || tensor.size(-1) <= 1 || tensor.stride(-1) == 1 ? tensor
                                                                             : tensor.contiguous();
}

// Reshapes the tensor to a matrix of this width, with contiguous rows.
inline at::Tensor as_matrix(const at::Tensor& tensor, std::int64_t columns) {
  if (!tensor.defined() || (tensor.dim() == 2 && tensor.size(1) == columns))
    return with_whole_rows(tensor);
  return with_whole_rows(tensor.reshape({columns > 0 ? tensor.numel() / columns : 0, columns}));
}

// space_of and rows_of take tensors of 1 to 4 dimensions. An axis of size 1 is broadcast.
inline kernels::RowSpace space_of(const at::Tensor& tensor) {
  kernels::RowSpace space{.element = element_of(tensor), .columns = tensor.size(-1)};
  for (std::int64_t axis = 0; axis < tensor.dim() - 1; ++axis)
    space.sizes[4 - tensor.dim() + axis] = tensor.size(axis);
  return space;
}

inline kernels::Rows rows_of(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  kernels::Rows rows{.data = tensor.data_ptr()};
  for (std::int64_t axis = 0; axis < tensor.dim() - 1; ++axis) {
    rows.strides[4 - tensor.dim() + axis] = tensor.size(axis) > 1 ? tensor.stride(axis) : 0;
  }
  return rows;
}

}  // namespace softnpu
