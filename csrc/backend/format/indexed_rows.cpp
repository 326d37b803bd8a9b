// An NZ matrix is a plain strided tensor once its last dimension is split in two: [..., rows,
// strips, run]. So the same operator can run on that view, with its values split likewise.

#include "backend/format/indexed_rows.h"

#include <ATen/ops/constant_pad_nd.h>

#include "backend/format/storage.h"
#include "backend/tensors.h"
#include "chips/facts.h"

namespace softnpu {
namespace {

// Returns an undefined tensor unless the view consists of whole rows that lie at regular strides.
at::Tensor physical_rows(const at::Tensor& tensor) {
  const Layout layout = layout_of(tensor);
  if (!is_nz(layout.format) || layout.item_bytes != tensor.element_size() || tensor.dim() < 2 ||
      tensor.numel() == 0 || tensor.is_conj() || tensor.is_neg()) {
    return {};
  }
  const kernels::Packing packing = layout.packing();
  const auto& [unused, matrices, rows] = packing.others;
  const std::int64_t columns = packing.channels.count;
  if (tensor.size(-1) != columns || tensor.stride(-1) != 1 || layout.logical_bytes() == 0 ||
      tensor.storage_offset() % columns != 0) {
    return {};
  }
  std::int64_t matrix = tensor.storage_offset() / matrices.plain_stride;
  std::int64_t row = tensor.storage_offset() / columns % rows.count;
  const std::int64_t offset = matrix * matrices.packed_stride + row * rows.packed_stride;
  at::DimVector sizes(tensor.sizes().slice(0, tensor.dim() - 1));
  at::DimVector strides;
  for (std::int64_t dim = 0; dim < tensor.dim() - 1; ++dim) {
    if (tensor.stride(dim) % columns != 0) return {};
    const std::int64_t matrix_step = tensor.stride(dim) / matrices.plain_stride;
    const std::int64_t row_step = tensor.stride(dim) / columns % rows.count;
    strides.push_back(matrix_step * matrices.packed_stride + row_step * rows.packed_stride);
    matrix += (sizes[dim] - 1) * matrix_step;
    row += (sizes[dim] - 1) * row_step;
  }
  if (matrix >= matrices.count || row >= rows.count) return {};
  sizes.append({(columns + layout.run - 1) / layout.run, layout.run});
  strides.append({packing.channels.packed_stride, 1});

  const c10::Storage plain = weak_alias(tensor.storage());
  *layout_in(*plain.unsafeGetStorageImpl()) = {};
  at::Tensor view = view_like(tensor, plain);
  set_view(view, sizes, strides, offset);
  return view;
}

// How many leading dimensions a list of indices and masks consumes.
std::int64_t indexed_dimensions(const c10::IValue& indices) {
  std::int64_t count = 0;
  for (const c10::IValue& entry : indices.toListRef()) {
    const at::Tensor index = entry.isTensor() ? entry.toTensor() : at::Tensor();
    const bool is_mask =
        index.defined() && (index.scalar_type() == at::kBool || index.scalar_type() == at::kByte);
    count += is_mask ? index.dim() : 1;
  }
  return count;
}

// The padding gets zeros, which kernels count on.
at::Tensor split_like(const at::Tensor& values, const at::Tensor& rows, std::int64_t columns) {
  at::DimVector sizes(values.sizes());
  if (sizes.empty()) sizes.push_back(1);
  sizes.back() = columns;
  at::Tensor whole = (values.dim() == 0 ? values.to(rows.device()) : values).expand(sizes);
  const std::int64_t padding = rows.size(-2) * rows.size(-1) - columns;
  if (padding > 0) whole = at::constant_pad_nd(whole, {0, padding});
  return whole.unflatten(-1, {rows.size(-2), rows.size(-1)});
}

}  // namespace

std::optional<Stack> index_nz_rows(const c10::OperatorHandle& op, Values arguments) {
  const std::string& name = op.schema().name();
  const bool puts = name == "aten::_index_put_impl_";
  const bool fills = name == "aten::index_fill_";
  const bool takes_source = name == "aten::index_copy_" || name == "aten::index_add_";
  const bool reads =
      (name == "aten::index" || name == "aten::index_select") && !op.schema().is_mutable();
  if (!puts && !fills && !takes_source && !reads) return std::nullopt;

  const at::Tensor& self = arguments[0].toTensor();
  // The split adds a dimension, which must not take the call over the chip's limit.
  bool has_room = true;
  for_all_tensors(arguments, [&](const at::Tensor& tensor) {
    has_room &= tensor.sizes().size() < chips::kMaxDimensions;
  });
  const at::Tensor rows = has_room && is_packed(self) ? physical_rows(self) : at::Tensor();
  if (!rows.defined()) return std::nullopt;
  const std::int64_t columns = self.size(-1);
  if (fills && columns % rows.size(-1) != 0) return std::nullopt;

  Stack stack(arguments.begin(), arguments.end());
  stack[0] = rows;
  if (arguments[1].isInt()) {
    stack[1] = c10::maybe_wrap_dim(arguments[1].toInt(), self.dim());
    if (stack[1].toInt() == self.dim() - 1) return std::nullopt;
  } else if (indexed_dimensions(arguments[1]) >= self.dim()) {
    return std::nullopt;
  }

  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  if (puts || takes_source) {
    c10::IValue& values = stack[puts ? 2 : 3];
    const std::int64_t width = values.toTensor().dim() == 0 ? 1 : values.toTensor().size(-1);
    const bool fits = puts ? width == columns || width == 1
                           : width == columns && values.toTensor().dim() == self.dim();
    if (!fits) return std::nullopt;
    values = split_like(values.toTensor(), rows, columns);
  }
  op.callBoxed(stack);
  if (!reads) return Stack{self};
  return Stack{stack[0].toTensor().flatten(-2).narrow(-1, 0, columns).contiguous()};
}

}  // namespace softnpu
