// Finds the bytes of a strided view in a packed storage, so that reading or writing the view costs
// only as much as the view holds.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <vector>

#include "backend/format/layout.h"

namespace softnpu {

// Where a logical element lies in the packed storage. Both positions count elements.
kernels::Index locate(const kernels::Packing& packing, kernels::Index element);

// The view's elements travel to and from a dense buffer, whose strides are dense_strides().
class PackedView {
 public:
  PackedView(const at::Tensor& view, const Layout& layout);

  // They keep the order of the view's strides, and a broadcast dimension keeps its stride of 0.
  const at::DimVector& dense_strides() const { return dense_strides_; }
  std::size_t dense_bytes() const { return static_cast<std::size_t>(dense_bytes_); }
  // Whether the dense buffer is exactly the storage's logical bytes.
  bool is_whole_storage() const;

  // A view of a storage's bytes also spans its padding, which reads as zeros and ignores writes.
  void gather(const void* packed, void* dense) const;
  void scatter(const void* dense, void* packed) const;

  // The physical bytes of the view, as equal pieces at these offsets from the storage's start.
  struct Pieces {
    std::int64_t bytes = 0;
    std::vector<std::int64_t> offsets;
  };
  Pieces pieces() const;

 private:
  struct Repeat {
    std::int64_t count;
    std::int64_t stride_bytes;
  };

  template <typename Visit>
  void for_each_piece(const Visit& visit) const;

  kernels::Packing packing_;
  std::int64_t logical_bytes_;
  // In the logical bytes, the view is one run repeated along each of `repeats_`, innermost first.
  std::int64_t first_byte_;
  std::int64_t run_bytes_;
  c10::SmallVector<Repeat, 4> repeats_;
  at::DimVector dense_strides_;
  std::int64_t dense_bytes_;
};

}  // namespace softnpu
