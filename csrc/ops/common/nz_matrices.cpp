#include "ops/common/nz_matrices.h"

#include <ATen/ops/from_blob.h>

#include "backend/format/storage.h"
#include "backend/tensors.h"

namespace softnpu {

constexpr std::int64_t kRunBytes = 32;

std::optional<NzMatrices> NzMatrices::of(const at::Tensor& tensor) {
  if (!is_packed(tensor) || tensor.dim() < 2 || tensor.dim() > 3 || tensor.numel() == 0) {
    return std::nullopt;
  }
  const Layout layout = layout_of(tensor);
  if (layout.format != Format::kFractalNZ || layout.item_bytes != tensor.element_size() ||
      layout.run * layout.item_bytes != kRunBytes) {
    return std::nullopt;
  }
  const kernels::Packing packing = layout.packing();
  const auto& batches = packing.others[1];
  const auto& rows = packing.others[2];
  const auto lies_along = [&](int row_axis, int column_axis) {
    return tensor.size(row_axis) == rows.count && tensor.stride(row_axis) == rows.plain_stride &&
           tensor.size(column_axis) == packing.channels.count && tensor.stride(column_axis) == 1;
  };
  const bool transposed = lies_along(-1, -2);
  const std::int64_t batch_stride = tensor.dim() == 3 && tensor.size(0) > 1 ? tensor.stride(0) : 0;
  const std::int64_t first = tensor.storage_offset() / batches.plain_stride;
  const std::int64_t step = batch_stride / batches.plain_stride;
  if (!(transposed || lies_along(-2, -1)) || batch_stride % batches.plain_stride != 0 ||
      tensor.storage_offset() % batches.plain_stride != 0 ||
      first + step * (tensor.size(0) - 1) >= batches.count) {
    return std::nullopt;
  }
  return NzMatrices{.strides = {.batch_stride = step * batches.packed_stride,
                                .row_stride = transposed ? 1 : layout.run,
                                .column_stride = transposed ? layout.run : 1,
                                .run_stride = packing.channels.packed_stride},
                    .first_byte = first * batches.packed_stride * layout.item_bytes,
                    .matrix_bytes = batches.packed_stride * layout.item_bytes};
}

at::Tensor NzMatrices::bytes_in(const at::Tensor& tensor) const {
  at::Tensor bytes = bytes_of(tensor.storage());
  set_view(bytes, {tensor.dim() == 3 ? tensor.size(0) : 1, matrix_bytes},
           {strides.batch_stride * tensor.element_size(), 1}, first_byte);
  return bytes;
}

kernels::Matrices NzMatrices::in(const at::Tensor& alias, std::int64_t first) const {
  kernels::Matrices matrices = strides;
  matrices.data = static_cast<std::byte*>(alias.storage().mutable_data()) + first_byte +
                  first * strides.batch_stride * alias.element_size();
  return matrices;
}

at::Tensor unpacked_matrices(const kernels::Matrices& matrices, const at::Tensor& weight) {
  const std::int64_t run = kRunBytes / weight.element_size();
  const bool transposed = matrices.row_stride == 1;
  const at::Tensor stored = transposed ? weight.mT() : weight;
  const std::int64_t batches = weight.dim() == 3 ? weight.size(0) : 1;
  // Each run moves as two 16-byte numbers, which is far faster than element by element.
  const std::int64_t unit = run / 2;
  const at::Tensor runs = at::from_blob(
      matrices.data, {batches, stored.size(-2), (stored.size(-1) + run - 1) / run, 2},
      {matrices.batch_stride / unit, 2, matrices.run_stride / unit, 1}, at::kComplexDouble);
  const at::Tensor rows =
      runs.clone(at::MemoryFormat::Contiguous).flatten(2).view(weight.scalar_type());
  const at::Tensor plain = rows.narrow(2, 0, stored.size(-1)).view(stored.sizes());
  return transposed ? plain.mT() : plain;
}

}  // namespace softnpu
