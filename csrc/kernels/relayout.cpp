#include "kernels/relayout.h"

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "kernels/parallel.h"

namespace softnpu::kernels {
namespace {

// A run of this many neighbours along the last axis fills whole cache lines on both sides.
constexpr Index kNeighbours = 16;

Index plain_elements(const Packing& packing) {
  Index count = packing.channels.count;
  for (const Packing::Axis& axis : packing.others) count *= axis.count;
  return count;
}

// Calls move(plain offset, packed offset, size), in bytes, for pieces that cover every element.
template <typename Move>
void for_each_piece(const Packing& packing, const Move& move) {
  const Packing::Axis& channels = packing.channels;
  const Packing::Axis& outer = packing.others[0];
  const Packing::Axis& middle = packing.others[1];
  const Packing::Axis& inner = packing.others[2];
  const Index bytes = packing.element_bytes;
  const auto move_run = [&](Index plain, Index packed, Index count) {
    if (channels.plain_stride == 1) return move(plain * bytes, packed * bytes, count * bytes);
    for (Index at = 0; at < count; ++at) {
      move((plain + at * channels.plain_stride) * bytes, (packed + at) * bytes, bytes);
    }
  };
  const Index groups = (inner.count + kNeighbours - 1) / kNeighbours;
  const auto move_group = [&](Index item) {
    const Index i = item / groups / middle.count;
    const Index j = item / groups % middle.count;
    const Index first = item % groups * kNeighbours;
    Index plain = i * outer.plain_stride + j * middle.plain_stride;
    Index packed = i * outer.packed_stride + j * middle.packed_stride;
    for (Index channel = 0; channel < channels.count; channel += packing.run) {
      for (Index k = first; k < std::min(first + kNeighbours, inner.count); ++k) {
        move_run(plain + k * inner.plain_stride, packed + k * inner.packed_stride,
                 std::min(packing.run, channels.count - channel));
      }
      plain += packing.run * channels.plain_stride;
      packed += channels.packed_stride;
    }
  };
  parallel_for(outer.count * middle.count * groups, threads_for(plain_elements(packing)),
               move_group);
}

// The usual sizes are compile-time constants here, so that copying a piece needs no library call.
void copy_piece(std::byte* target, const std::byte* source, Index bytes) {
  switch (bytes) {
    case 2:
      std::memcpy(target, source, 2);
      break;
    case 4:
      std::memcpy(target, source, 4);
      break;
    case 32:
      std::memcpy(target, source, 32);
      break;
    default:
      std::memcpy(target, source, static_cast<std::size_t>(bytes));
  }
}

}  // namespace

void pack(const Packing& packing, const void* plain, void* packed) {
  if (packing.packed_elements > plain_elements(packing)) {
    std::memset(packed, 0,
                static_cast<std::size_t>(packing.packed_elements * packing.element_bytes));
  }
  for_each_piece(packing, [=](Index from, Index to, Index bytes) {
    copy_piece(static_cast<std::byte*>(packed) + to, static_cast<const std::byte*>(plain) + from,
               bytes);
  });
}

void unpack(const Packing& packing, const void* packed, void* plain) {
  for_each_piece(packing, [=](Index to, Index from, Index bytes) {
    copy_piece(static_cast<std::byte*>(plain) + to, static_cast<const std::byte*>(packed) + from,
               bytes);
  });
}

}  // namespace softnpu::kernels
