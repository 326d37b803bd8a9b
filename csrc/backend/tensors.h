// Making and resizing device tensors.
#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/stream.h"

namespace softnpu {

// While one lives, the device tensors that this thread makes with torch.empty have sizes and
// strides but no memory. PyTorch's C++ shape functions can then be run for their answers alone.
class ShapesOnly {
 public:
  ShapesOnly();
  ~ShapesOnly();
  ShapesOnly(const ShapesOnly&) = delete;
  ShapesOnly& operator=(const ShapesOnly&) = delete;

  static bool is_active();
};

// Whether torch.use_deterministic_algorithms asks for new tensors to be filled with NaN.
bool fills_uninitialised_memory();

// Checks the options of a factory such as torch.empty, and returns the stream that they lead to.
Stream& stream_for_new_tensor(std::optional<at::Layout> layout, std::optional<at::Device> device,
                              std::optional<bool> pin_memory);

// An uninitialised tensor whose memory belongs to `stream`.
at::Tensor empty_on(Stream& stream, at::IntArrayRef sizes, at::IntArrayRef strides,
                    at::ScalarType dtype);

// A tensor on `storage` with the dtype, view and lazy flags of `like`.
at::Tensor view_like(const at::Tensor& like, c10::Storage storage);
// A contiguous tensor from the start of the storage.
at::Tensor tensor_over(c10::Storage storage, at::IntArrayRef sizes, at::ScalarType dtype);
at::Tensor bytes_of(const c10::Storage& storage);

// Moves the storage to new memory of this size, and copies the bytes that fit.
void resize_storage(c10::StorageImpl& storage, std::size_t bytes);

// Gives the tensor this view of its storage, which grows if it has to.
void set_view(const at::Tensor& tensor, at::IntArrayRef sizes, at::IntArrayRef strides,
              std::int64_t offset);

}  // namespace softnpu
