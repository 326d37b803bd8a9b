// Making and resizing device tensors.
#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/stream.h"

namespace softnpu {

// Whether torch.use_deterministic_algorithms asks for that.
bool fills_uninitialised_memory();

// Checks a factory's options.
Stream& stream_for_new_tensor(std::optional<at::Layout> layout, std::optional<at::Device> device,
                              std::optional<bool> pin_memory);

// Uninitialised, and ordered by `stream`.
at::Tensor empty_on(Stream& stream, at::IntArrayRef sizes, at::IntArrayRef strides,
                    at::ScalarType dtype);

// A tensor on `storage` with the dtype, view and lazy flags of `like`.
at::Tensor view_like(const at::Tensor& like, c10::Storage storage);
// A contiguous tensor from the start of the storage.
at::Tensor tensor_over(c10::Storage storage, at::IntArrayRef sizes, at::ScalarType dtype);
at::Tensor bytes_of(const c10::Storage& storage);

// Keeps the bytes that still fit, at a new address.
void resize_storage(c10::StorageImpl& storage, std::size_t bytes);

// Gives the tensor this view of its storage, which grows if it has to.
void set_view(const at::Tensor& tensor, at::IntArrayRef sizes, at::IntArrayRef strides,
              std::int64_t offset);

}  // namespace softnpu
