#include "triton/tile.h"

#include <algorithm>
#include <cstring>
#include <limits>

namespace softnpu::triton {
namespace {

Bounds bounds_of(const Affine& affine, const std::vector<Index>& shape) {
  Bounds bounds{affine.first, affine.first};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Wide span = affine.strides[axis] * (shape[axis] - 1);
    (span < 0 ? bounds.least : bounds.most) += span;
  }
  return bounds;
}

template <typename Integer>
bool fits_in(Wide number) {
  return number >= std::numeric_limits<Integer>::min() &&
         number <= std::numeric_limits<Integer>::max();
}

}  // namespace

AroundAxis around_axis(const Tile& tile, std::size_t axis) {
  AroundAxis sizes{.length = tile.shape()[axis]};
  for (std::size_t before = 0; before < axis; ++before) sizes.outer *= tile.shape()[before];
  sizes.inner = tile.count() / (sizes.outer * sizes.length);
  return sizes;
}

Affine Tile::affine() const {
  Affine affine{.first = first_integer()};
  if (!is_uniform()) std::ranges::copy(strides_, affine.strides.begin());
  return affine;
}

Bounds Tile::bounds() const {
  return bounds_of(affine(), shape());
}

void Tile::set_integer(std::int64_t number) {
  convert({Dtype::kInt64, dtype()}, &number, overwrite(1), 1);
}

void Tile::set_float(double number) {
  convert({Dtype::kFloat64, dtype()}, &number, overwrite(1), 1);
}

bool Tile::set_affine(const Affine& affine) {
  if (!can_be_affine() || !std::ranges::all_of(affine.strides, fits_in<Index>)) return false;
  const auto [least, most] = bounds_of(affine, shape());
  const auto fits = dtype() == Dtype::kInt64 ? fits_in<std::int64_t> : fits_in<std::int32_t>;
  if (!fits(least) || !fits(most)) return false;
  with_lane_bits(
      dtype(), [&]<typename Lane>(Lane) { *overwrite<Lane>(1) = static_cast<Lane>(affine.first); });
  if (least == most) return true;
  form_ = Form::kAffine;
  for (std::size_t axis = 0; axis < strides_.size(); ++axis)
    strides_[axis] = static_cast<Index>(affine.strides[axis]);
  return true;
}

void Tile::assign(Tile& source) {
  const bool keeps_form =
      source.is_uniform() || (source.form_ == Form::kAffine && source.shape() == shape());
  const Index copied = keeps_form ? 1 : count();
  std::memcpy(overwrite(copied), source.lanes(copied), copied * lane_bytes(dtype()));
  if (keeps_form) {
    form_ = source.form_;
    strides_ = source.strides_;
  }
  origin = source.origin;
}

void Tile::write_out() {
  written_out_ = true;
  with_lane_bits(dtype(), [&]<typename Signed>(Signed) {
    using Lane = std::make_unsigned_t<Signed>;
    auto* lanes = reinterpret_cast<Lane*>(data_);
    const Lane first = lanes[0];
    if (is_uniform()) return std::fill(lanes, lanes + count(), first);
    const Index length = shape().back();
    const auto step = static_cast<Lane>(strides_[shape().size() - 1]);
    for_each_row(
        shape(), [&](std::size_t axis) { return strides_[axis]; }, first,
        [&](Index row, std::uint64_t start) {
          auto next = static_cast<Lane>(start);
          for (Index at = 0; at < length; ++at, next += step) lanes[row + at] = next;
        });
  });
}

}  // namespace softnpu::triton
