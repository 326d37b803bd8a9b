// Instructions that move lanes between tiles.

#include <algorithm>
#include <cstring>
#include <string>

#include "triton/operations.h"

namespace softnpu::triton {
namespace {

// Where the lanes of a `part` lie in a `whole`, for kView and kInsert.
class Placement {
 public:
  Placement(const Step& step, const Tile& whole, const Tile& part, std::size_t first_offset)
      : step_(step), whole_(whole), part_(part), first_offset_(first_offset) {
    if (step.operand_count() > first_offset) check_offsets();
  }

  // The part's own affine form, given the whole's.
  Affine of_affine_whole() const {
    Affine affine{.first = whole_.first_integer()};
    for (std::size_t axis = 0; axis < whole_.shape().size(); ++axis)
      affine.first += Wide{offset(axis)} * whole_.stride(axis);
    for (std::size_t axis = 0; axis < part_.shape().size(); ++axis) {
      if (whole_axis(axis) >= 0)
        affine.strides[axis] = Wide{whole_.stride(whole_axis(axis))} * step_along(axis);
    }
    return affine;
  }

  // Calls visit(the row's first lane in the part, the same in the whole, its length, the distance
  // between its lanes in the whole).
  template <typename Visit>
  void for_each_row_of_part(const Visit& visit) const {
    const std::vector<Index>& shape = part_.shape();
    std::array<Index, kMostTileAxes> strides;
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      strides[axis] = whole_axis(axis) < 0 ? 0 : lanes_after(whole_axis(axis)) * step_along(axis);
    Index first = 0;
    for (std::size_t axis = 0; axis < whole_.shape().size(); ++axis)
      first = first * whole_.shape()[axis] + offset(axis);
    const Index length = shape.empty() ? 1 : shape.back();
    const Index distance = shape.empty() ? 1 : strides[shape.size() - 1];
    for_each_row(
        shape, [&](std::size_t axis) { return strides[axis]; }, first,
        [&](Index row, std::uint64_t start) {
          visit(row, static_cast<Index>(start), length, distance);
        });
  }

 private:
  Index whole_axis(std::size_t axis) const { return step_.attribute(2 * axis); }
  Index step_along(std::size_t axis) const { return step_.attribute(2 * axis + 1); }
  Index offset(std::size_t axis) const {
    const std::size_t position = first_offset_ + axis;
    return position < step_.operand_count() ? step_.operand(position).first_integer() : 0;
  }
  Index lanes_after(std::size_t axis) const {
    Index lanes = 1;
    while (++axis < whole_.shape().size()) lanes *= whole_.shape()[axis];
    return lanes;
  }

  void check_position(std::size_t axis, Wide position) const {
    const Index size = whole_.shape()[axis];
    if (position >= 0 && position < size) return;
    throw ProgramError(std::string("takes position ") +
                       std::to_string(static_cast<Index>(position)) + " along axis " +
                       std::to_string(axis) + " of a tile, which has " + std::to_string(size));
  }
  void check_offsets() const {
    for (std::size_t axis = 0; axis < whole_.shape().size(); ++axis)
      check_position(axis, offset(axis));
    for (std::size_t axis = 0; axis < part_.shape().size(); ++axis) {
      if (whole_axis(axis) < 0) continue;
      const Wide span = Wide{step_along(axis)} * (part_.shape()[axis] - 1);
      check_position(whole_axis(axis), offset(whole_axis(axis)) + span);
    }
  }

  const Step& step_;
  const Tile& whole_;
  const Tile& part_;
  std::size_t first_offset_;
};

template <typename Lane>
void copy_strided(const Lane* source, Index source_step, Lane* target, Index target_step,
                  Index count) {
  if (target_step == 1 && source_step == 1) {
    std::copy_n(source, count, target);
  } else if (target_step == 1 && source_step == 0) {
    std::fill_n(target, count, *source);
  } else {
    for (Index at = 0; at < count; ++at) target[at * target_step] = source[at * source_step];
  }
}

}  // namespace

void run_view(const Step& step) {
  Tile& whole = step.operand(0);
  Tile& part = step.result();
  const Placement placement(step, whole, part, /*first_offset=*/1);
  if (whole.is_uniform()) return part.assign(whole);
  if (!whole.is_affine() || part.shape().size() > Affine::kMostAxes ||
      !part.set_affine(placement.of_affine_whole())) {
    with_lane_bits(whole.dtype(), [&]<typename Lane>(Lane) {
      const Lane* source = whole.lanes<Lane>();
      Lane* target = part.overwrite<Lane>();
      placement.for_each_row_of_part([&](Index row, Index start, Index length, Index distance) {
        copy_strided(source + start, distance, target + row, 1, length);
      });
    });
  }
  part.origin = whole.origin;
}

void run_insert(const Step& step) {
  Tile& whole = step.operand(0);
  Tile& part = step.operand(1);
  Tile& result = step.result();
  const Placement placement(step, whole, part, /*first_offset=*/2);
  // Pointers from two parameters have no one origin. Plain integers do not count.
  const auto [lower, higher] = std::minmax({whole.origin, part.origin});
  const int origin = lower == kUnknownOrigin || lower == higher ? higher : kUnknownOrigin;
  with_lane_bits(whole.dtype(), [&]<typename Lane>(Lane) {
    const Lane* before = whole.lanes<Lane>();
    const Lane* source = part.lanes<Lane>();
    Lane* target = result.overwrite<Lane>();
    if (target != before) std::copy_n(before, whole.count(), target);
    placement.for_each_row_of_part([&](Index row, Index start, Index length, Index distance) {
      copy_strided(source + row, 1, target + start, distance, length);
    });
  });
  result.origin = origin;
}

void run_gather(const Step& step) {
  Tile& source = step.operand(0);
  Tile& result = step.result();
  const Index length = source.shape()[step.attribute(0)];
  const Index inner = around_axis(source, step.attribute(0)).inner;
  const Index taken = result.shape()[step.attribute(0)];
  auto* indices = step.scratch<Index>(0);
  convert({step.operand(1).dtype(), Dtype::kInt64}, step.operand(1).lanes(), indices,
          result.count());
  with_lane_bits(source.dtype(), [&]<typename Lane>(Lane) {
    const Lane* values = source.lanes<Lane>();
    Lane* out = result.overwrite<Lane>();
    for (Index lane = 0; lane < result.count(); ++lane) {
      if (indices[lane] < 0 || indices[lane] >= length) {
        throw ProgramError(std::string("gathers position ") + std::to_string(indices[lane]) +
                           " of a tile, which has " + std::to_string(length));
      }
      out[lane] = values[(lane / (taken * inner) * length + indices[lane]) * inner + lane % inner];
    }
  });
  result.origin = source.origin;
}

}  // namespace softnpu::triton
