// A device storage carries its layout.
#pragma once

#include <ATen/core/Tensor.h>

#include "backend/format/layout.h"
#include "runtime/stream.h"

namespace softnpu {

// Has PyTorch make device storages of our kind.
void install_storage();

// Uninitialised, and ordered by `stream`.
c10::Storage storage_on(Stream& stream, std::size_t bytes, Layout layout = {});
// Names the same memory in the same layout, without keeping it allocated.
c10::Storage weak_alias(const c10::Storage& storage);

// Null for a CPU storage, and for one that wraps foreign memory, which is always plain.
Layout* layout_in(c10::StorageImpl& storage);

// The storage's layout. If that was made for other bytes, the tensor stands for all of them.
Layout layout_of(const at::Tensor& tensor);
Format format_of(const at::Tensor& tensor);
// Both are false for CPU tensors.
bool has_private_format(const at::Tensor& tensor);
bool is_packed(const at::Tensor& tensor);

}  // namespace softnpu
