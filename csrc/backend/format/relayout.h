// Moving storages between layouts. The work is tasks on the current stream.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>
#include <vector>

#include "backend/format/storage.h"

namespace softnpu {

// A new storage with the logical bytes of `source`, in `layout`.
c10::Storage relaid(const c10::Storage& source, const Layout& layout);
// Its tensors keep their values, at a new address.
void relay_in_place(c10::StorageImpl& storage, const Layout& layout);
// Does nothing to a storage that is not in a private format.
void convert_to_base_format(c10::StorageImpl& storage);
c10::Storage clone_storage(const c10::Storage& source);
void zero_storage(const c10::Storage& storage);

// Most operators take a private format only in their compile-on-demand (aclop) version, which the
// 950 lacks and a graph cannot capture.
void require_aclop(std::string_view operation, const at::Tensor& tensor);

// Plain stand-ins for the packed tensors of one call. Any other tensor stands for itself.
class PlainViews {
 public:
  at::Tensor reads(const at::Tensor& tensor) { return view(tensor, /*written=*/false); }
  at::Tensor writes(const at::Tensor& tensor) { return view(tensor, /*written=*/true); }
  // Call it once the operator is launched.
  void pack_written();

 private:
  struct StandIn {
    at::Tensor original;
    at::Tensor plain;
    bool written;
  };

  at::Tensor view(const at::Tensor& tensor, bool written);

  std::vector<StandIn> stand_ins_;
};

}  // namespace softnpu
