// What a value holds while a program runs.
//
// Most integer tiles of a kernel are offsets, pointers and masks with a regular pattern, so a tile
// is kept in the shortest of three forms and its lanes are only written out when they are read:
//
//   uniform  every lane equals the first
//   affine   a lane is the first plus, for each axis, its position times a stride
//   dense    anything else
//
// The first lane is in place in every form. A load through an affine tile of pointers needs no work
// for each lane to find its rows and check them.
#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "triton/program.h"

namespace softnpu::triton {

// Wide enough for the sum or product of any two lanes.
using Wide = __int128;

struct Affine {
  static constexpr std::size_t kMostAxes = 6;

  Wide first = 0;
  std::array<Wide, kMostAxes> strides{};
};

struct Bounds {
  Wide least;
  Wide most;
};

// For Tile::origin.
inline constexpr int kUnknownOrigin = -1;

class Tile {
 public:
  Tile(const Value& value, std::byte* workspace)
      : value_(&value), data_(workspace + value.offset) {}

  Dtype dtype() const { return value_->dtype; }
  const std::vector<Index>& shape() const { return value_->shape; }
  Index count() const { return value_->lanes; }
  std::size_t bytes() const { return count() * lane_bytes(dtype()); }

  bool is_uniform() const { return form_ == Form::kUniform; }
  // Also true of a uniform tile of integers that has few enough axes.
  bool is_affine() const { return form_ != Form::kDense && can_be_affine(); }
  // These three are for affine tiles.
  Affine affine() const;
  Index stride(std::size_t axis) const { return is_uniform() ? 0 : strides_[axis]; }
  Bounds bounds() const;

  std::int64_t first_integer() const {
    return dtype() == Dtype::kInt64 ? *reinterpret_cast<std::int64_t*>(data_)
                                    : *reinterpret_cast<std::int32_t*>(data_);
  }
  // At least the first `needed` lanes. They are all written out, unless only the first is needed.
  template <typename Lane = std::byte>
  const Lane* lanes(Index needed) {
    if (needed > 1 && !written_out_) write_out();
    return reinterpret_cast<const Lane*>(data_);
  }
  template <typename Lane = std::byte>
  const Lane* lanes() {
    return lanes<Lane>(count());
  }

  // Where the caller must write `written` lanes: all of them, or one for a uniform tile.
  template <typename Lane = std::byte>
  Lane* overwrite(Index written) {
    form_ = written == 1 ? Form::kUniform : Form::kDense;
    written_out_ = written == count();
    origin = kUnknownOrigin;
    return reinterpret_cast<Lane*>(data_);
  }
  template <typename Lane = std::byte>
  Lane* overwrite() {
    return overwrite<Lane>(count());
  }
  void set_integer(std::int64_t number);
  void set_float(double number);
  // Changes nothing and returns false if a lane would wrap, or this tile cannot be affine.
  bool set_affine(const Affine& affine);
  // The source has as many lanes of the same dtype, in any shape.
  void assign(Tile& source);

  // For pointers: the position of the kernel's parameter that they were computed from.
  int origin = kUnknownOrigin;

 private:
  enum class Form : std::uint8_t { kUniform, kAffine, kDense };

  bool can_be_affine() const {
    return (dtype() == Dtype::kInt32 || dtype() == Dtype::kInt64) &&
           shape().size() <= Affine::kMostAxes;
  }
  void write_out();

  Form form_ = Form::kUniform;
  bool written_out_ = false;
  const Value* value_;
  std::byte* data_;
  std::array<Index, Affine::kMostAxes> strides_{};
};

// A tile seen as three axes: those before one axis, that axis, and those after it.
struct AroundAxis {
  Index outer = 1;
  Index length = 1;
  Index inner = 1;
};

AroundAxis around_axis(const Tile& tile, std::size_t axis);

// Calls visit(the row's first lane, first + the sum of its position times `strides`) for each row
// along the last axis, in order. A scalar is one row.
template <typename Strides, typename Visit>
void for_each_row(std::span<const Index> shape, const Strides& strides, std::uint64_t first,
                  const Visit& visit) {
  Index lane = 0;
  const auto descend = [&](const auto& self, std::size_t axis, std::uint64_t start) -> void {
    if (axis + 1 >= shape.size()) {
      visit(lane, start);
      lane += shape.empty() ? 1 : shape.back();
      return;
    }
    for (Index at = 0; at < shape[axis]; ++at, start += strides(axis)) self(self, axis + 1, start);
  };
  descend(descend, 0, first);
}

}  // namespace softnpu::triton
