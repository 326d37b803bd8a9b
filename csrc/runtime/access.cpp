#include "runtime/access.h"

#include <algorithm>
#include <span>

namespace softnpu {
namespace {

// A footprint without its offsets.
struct Grid {
  explicit Grid(const Footprint& footprint)
      : start(reinterpret_cast<std::intptr_t>(footprint.start)),
        extent(static_cast<std::int64_t>(footprint.bytes)),
        repeats(footprint.repeats) {
    for (const auto& [count, stride] : repeats) extent += (count - 1) * stride;
  }

  std::int64_t stride() const { return repeats.empty() ? 0 : repeats.back().stride_bytes; }
  Grid moved(std::int64_t bytes) const {
    Grid result = *this;
    result.start += bytes;
    return result;
  }
  // The first row along the outermost repeat.
  Grid row() const {
    Grid result = *this;
    result.extent -= (repeats.back().count - 1) * stride();
    result.repeats = repeats.first(repeats.size() - 1);
    return result;
  }

  std::int64_t start;
  std::int64_t extent;
  std::span<const Footprint::Repeat> repeats;
};

bool meet(const Grid& wider, const Grid& other) {
  if (wider.start >= other.start + other.extent || other.start >= wider.start + wider.extent)
    return false;
  if (wider.stride() < other.stride()) return meet(other, wider);
  if (wider.repeats.empty()) return true;

  // With equal strides only the distance between two rows matters, so slices of one tensor take a
  // step or two.
  const bool alike = wider.stride() == other.stride();
  const Grid row = wider.row();
  const Grid target = alike ? other.row() : other;
  const std::int64_t lowest = alike ? 1 - other.repeats.back().count : 0;
  for (std::int64_t step =
           std::max(lowest, (target.start - row.start - row.extent) / wider.stride());
       step < wider.repeats.back().count &&
       row.start + step * wider.stride() < target.start + target.extent;
       ++step) {
    if (meet(row.moved(step * wider.stride()), target)) return true;
  }
  return false;
}

std::span<const std::int64_t> offsets_of(const Footprint& footprint) {
  static constexpr std::int64_t kOnce = 0;
  return footprint.offsets.empty() ? std::span(&kOnce, 1) : footprint.offsets;
}

}  // namespace

std::int64_t Footprint::extent() const {
  return Grid(*this).extent + offsets_of(*this).back();
}

bool Footprint::overlaps(const Footprint& other) const {
  const Grid ours(*this);
  const Grid theirs(other);
  const auto others = offsets_of(other);
  for (const std::int64_t offset : offsets_of(*this)) {
    const Grid piece = ours.moved(offset);
    for (auto near = std::ranges::upper_bound(others, piece.start - theirs.start - theirs.extent);
         near != others.end() && theirs.start + *near < piece.start + piece.extent; ++near) {
      if (meet(piece, theirs.moved(*near))) return true;
    }
  }
  return false;
}

bool Footprint::covers(const Footprint& other) const {
  if (repeats.empty() && offsets.empty())
    return start <= other.start && other.start + other.extent() <= start + bytes;
  return start == other.start && bytes == other.bytes && repeats == other.repeats &&
         offsets == other.offsets;
}

}  // namespace softnpu
