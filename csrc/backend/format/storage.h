// A device storage remembers the layout of its bytes.
#pragma once

#include <ATen/core/Tensor.h>

#include "backend/format/layout.h"
#include "runtime/stream.h"

namespace softnpu {

// Makes PyTorch create device storages that can hold a layout.
void install_storage();

// Allocates an uninitialised storage for use on `stream`.
c10::Storage storage_on(Stream& stream, std::size_t bytes, Layout layout = {});
// A storage with the same memory and layout, which does not keep that memory allocated.
c10::Storage weak_alias(const c10::Storage& storage);

// Null for a CPU storage, and for one that wraps foreign memory, which is always plain.
Layout* layout_in(c10::StorageImpl& storage);

// How far torch.load has got with a storage. saved.cpp explains why that matters.
enum class LoadStep { kNone, kReadFromLegacyFile, kGivenOldMetadata };
// Null in the same cases as layout_in.
LoadStep* load_step_in(c10::StorageImpl& storage);

// The layout of the tensor's storage. A plain storage may have been resized or viewed as another
// dtype since its layout was recorded, and then the result has the tensor's own sizes.
Layout layout_of(const at::Tensor& tensor);
Format format_of(const at::Tensor& tensor);
// Both are false for CPU tensors. Layout::is_packed explains the difference.
bool has_private_format(const at::Tensor& tensor);
bool is_packed(const at::Tensor& tensor);

}  // namespace softnpu
