// Making and resizing device tensors.
#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/stream.h"

namespace softnpu {

// Uninitialised, and ordered by `stream`.
at::Tensor empty_on(Stream& stream, at::IntArrayRef sizes, at::IntArrayRef strides,
                    at::ScalarType dtype);

// Keeps the bytes that still fit, at a new address.
void resize_storage(c10::StorageImpl& storage, std::size_t bytes);

// Gives the tensor this view of its storage, which grows if it has to.
void set_view(const at::Tensor& tensor, at::IntArrayRef sizes, at::IntArrayRef strides,
              std::int64_t offset);

}  // namespace softnpu
