#include "backend/format/packed_view.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace softnpu {
namespace {

using kernels::Index;
using kernels::Packing;

// Calls visit(packed offset, size) for the pieces of the logical range [begin, end), in order. All
// four count bytes.
template <typename Visit>
void split_range(const Packing& packing, Index begin, Index end, const Visit& visit) {
  const Index item = packing.element_bytes;
  const Packing::Axis& channels = packing.channels;
  const Packing::Axis& inner = packing.others.back();
  // Logical neighbours are consecutive channels in NZ, and consecutive pixels in other formats.
  const bool along_channels = channels.plain_stride == 1 && channels.count > 1;
  while (begin < end) {
    // Locating an element takes several divisions, so do it once for each line of neighbours.
    const Index element = begin / item;
    Index channel = element / channels.plain_stride % channels.count;
    Index packed = locate(packing, element);
    Index left = along_channels ? channels.count - channel
                                : inner.count - element / inner.plain_stride % inner.count;
    for (Index skipped = begin % item; left > 0 && begin < end; skipped = 0) {
      const Index lane = along_channels ? channel % packing.run : 0;
      const Index count = along_channels ? std::min(packing.run - lane, left) : 1;
      const Index bytes = std::min(count * item - skipped, end - begin);
      visit(packed * item + skipped, bytes);
      begin += bytes;
      left -= count;
      channel += count;
      packed += along_channels ? channels.packed_stride - lane : inner.packed_stride;
    }
  }
}

}  // namespace

Index locate(const Packing& packing, Index element) {
  const Packing::Axis& channels = packing.channels;
  const Index channel = element / channels.plain_stride % channels.count;
  Index packed = channel / packing.run * channels.packed_stride + channel % packing.run;
  for (const Packing::Axis& axis : packing.others) {
    if (axis.count > 1) packed += element / axis.plain_stride % axis.count * axis.packed_stride;
  }
  return packed;
}

PackedView::PackedView(const at::Tensor& view, const Layout& layout)
    : packing_(layout.packing()),
      logical_bytes_(static_cast<Index>(layout.logical_bytes())),
      first_byte_(view.storage_offset() * view.element_size()),
      run_bytes_(view.numel() == 0 ? 0 : view.element_size()),
      dense_strides_(view.strides()) {
  at::DimVector order(view.dim());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, {}, [&](Index dim) { return view.stride(dim); });
  Index elements = view.numel() == 0 ? 0 : 1;
  for (const Index dim : order) {
    if (view.stride(dim) == 0 || elements == 0) continue;
    dense_strides_[dim] = elements;
    elements *= view.size(dim);
    const Repeat repeat{view.size(dim), view.stride(dim) * view.element_size()};
    if (repeats_.empty() && repeat.stride_bytes == run_bytes_) {
      run_bytes_ *= repeat.count;
    } else if (repeat.count > 1) {
      repeats_.push_back(repeat);
    }
  }
  dense_bytes_ = elements * view.element_size();
}

bool PackedView::is_whole_storage() const {
  return first_byte_ == 0 && repeats_.empty() && run_bytes_ == logical_bytes_;
}

// Calls visit(dense offset, packed offset, size), in bytes, for all of the view but the padding.
template <typename Visit>
void PackedView::for_each_piece(const Visit& visit) const {
  at::DimVector position(repeats_.size(), 0);
  Index begin = first_byte_;
  for (Index run = 0; run < dense_bytes_; run += run_bytes_) {
    Index dense = run;
    split_range(packing_, begin, std::min(begin + run_bytes_, logical_bytes_),
                [&](Index packed, Index bytes) {
                  visit(dense, packed, bytes);
                  dense += bytes;
                });
    for (std::size_t level = 0; level < repeats_.size(); ++level) {
      const auto [count, stride] = repeats_[level];
      begin += stride;
      if (++position[level] < count) break;
      begin -= count * stride;
      position[level] = 0;
    }
  }
}

void PackedView::gather(const void* packed, void* dense) const {
  if (dense_bytes_ == 0) return;
  if (is_whole_storage()) return kernels::unpack(packing_, packed, dense);
  auto* target = static_cast<std::byte*>(dense);
  Index filled = 0;
  if (first_byte_ == 0 && repeats_.empty() && run_bytes_ > logical_bytes_) {
    kernels::unpack(packing_, packed, dense);
    filled = logical_bytes_;
  } else {
    for_each_piece([&](Index to, Index from, Index bytes) {
      if (to > filled) std::memset(target + filled, 0, to - filled);
      std::memcpy(target + to, static_cast<const std::byte*>(packed) + from, bytes);
      filled = to + bytes;
    });
  }
  std::memset(target + filled, 0, dense_bytes_ - filled);
}

void PackedView::scatter(const void* dense, void* packed) const {
  if (dense_bytes_ == 0) return;
  if (is_whole_storage()) return kernels::pack(packing_, dense, packed);
  for_each_piece([&](Index from, Index to, Index bytes) {
    std::memcpy(static_cast<std::byte*>(packed) + to, static_cast<const std::byte*>(dense) + from,
                bytes);
  });
}

PackedView::Pieces PackedView::pieces() const {
  Pieces pieces;
  for_each_piece([&](Index /*dense*/, Index /*packed*/, Index bytes) {
    pieces.bytes = std::gcd(pieces.bytes, bytes);
  });
  for_each_piece([&](Index /*dense*/, Index packed, Index bytes) {
    for (Index at = 0; at < bytes; at += pieces.bytes) pieces.offsets.push_back(packed + at);
  });
  return pieces;
}

}  // namespace softnpu
