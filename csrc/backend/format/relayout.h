// Moves whole storages between layouts. The work is launched on the current stream.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

#include "backend/format/plain_views.h"
#include "backend/format/storage.h"

namespace softnpu {

// A new storage with the logical bytes of `source`, in `layout`.
c10::Storage relaid(const c10::Storage& source, const Layout& layout);
// Changes the storage's layout. Its tensors keep their values, but move to a new address.
void relay_in_place(c10::StorageImpl& storage, const Layout& layout);
// Does nothing to a storage that is not in a private format.
void convert_to_base_format(c10::StorageImpl& storage);
// The copy keeps the layout.
c10::Storage clone_storage(const c10::Storage& source);
void zero_storage(const c10::Storage& storage);

// Most operators take a private format only in their compile-on-demand (aclop) version, which the
// 950 lacks and a graph cannot capture. This reports the broken rule in those two cases.
void require_aclop(std::string_view operation, const at::Tensor& tensor);

}  // namespace softnpu
