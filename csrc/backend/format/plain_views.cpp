#include "backend/format/plain_views.h"

#include <ATen/MemoryOverlap.h>

#include "backend/checking.h"
#include "backend/format/packed_view.h"
#include "backend/format/relayout.h"
#include "backend/launch.h"
#include "backend/tensors.h"

namespace softnpu {
namespace {

bool is_same_view(const at::Tensor& left, const at::Tensor& right) {
  return left.is_alias_of(right) && left.storage_offset() == right.storage_offset() &&
         left.dtype() == right.dtype() && left.sizes() == right.sizes() &&
         left.strides() == right.strides() && left.is_conj() == right.is_conj() &&
         left.is_neg() == right.is_neg();
}

// The task declares the whole storage. While it runs, this tells the checker the exact bytes.
void show_checker(const PackedView& view, const at::Tensor& storage_bytes, Access::Mode mode) {
  if (!is_checking() || view.is_whole_storage()) return;
  PackedView::Pieces pieces = view.pieces();
  touches_only(storage_bytes, mode, storage_bytes.narrow(0, 0, pieces.bytes),
               std::move(pieces.offsets));
}

void launch_gather(const at::Tensor& packed, const PackedView& view, const at::Tensor& plain) {
  Launch launch("TransData", packed);
  const at::Tensor to = launch.writes(bytes_of(plain.storage()));
  launch.run([view, to, from = launch.reads(bytes_of(packed.storage()))] {
    view.gather(from.const_data_ptr(), to.data_ptr());
    show_checker(view, from, Access::Mode::kRead);
  });
}

void launch_scatter(const at::Tensor& plain, const PackedView& view, const at::Tensor& packed) {
  Launch launch("TransData", packed);
  const at::Tensor to = launch.writes(bytes_of(packed.storage()));
  launch.run([view, to, from = launch.reads(bytes_of(plain.storage()))] {
    view.scatter(from.const_data_ptr(), to.data_ptr());
    show_checker(view, to, Access::Mode::kWrite);
  });
}

}  // namespace

at::Tensor PlainViews::stand_in_for(const at::Tensor& tensor, Use use) {
  if (!is_packed(tensor)) return tensor;
  const bool written = use != Use::kRead;
  for (const StandIn& earlier : stand_ins_) {
    if (overlap_ == Overlap::kRejected && (written || earlier.written))
      at::assert_no_partial_overlap(earlier.original, tensor);
  }
  for (StandIn& earlier : stand_ins_) {
    if (!is_same_view(earlier.original, tensor)) continue;
    if (written) earlier = {tensor, earlier.plain, true};
    return earlier.plain;
  }
  const PackedView view(tensor, layout_of(tensor));
  const at::Tensor plain =
      view_like(tensor, storage_on(current_stream(tensor.device().index()), view.dense_bytes()));
  plain.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), view.dense_strides(), 0);
  if (use != Use::kOverwrite && tensor.numel() > 0) launch_gather(tensor, view, plain);
  stand_ins_.push_back({tensor, plain, written});
  return plain;
}

void PlainViews::pack_written() {
  for (const auto& [original, plain, written] : stand_ins_) {
    if (!written) continue;
    if (original.sizes() != plain.sizes()) {
      // The operator resized its out= tensor, and a resized storage returns to its base format.
      convert_to_base_format(*original.storage().unsafeGetStorageImpl());
      set_view(original, plain.sizes(), plain.strides(), original.storage_offset());
    }
    if (!is_packed(original)) {
      view_like(original, original.storage()).copy_(plain);
    } else if (original.numel() > 0) {
      launch_scatter(plain, PackedView(original, layout_of(original)), original);
    }
  }
}

}  // namespace softnpu
