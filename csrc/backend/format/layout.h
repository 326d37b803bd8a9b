// The vendor's storage formats. A tensor's sizes and strides always address the logical bytes; a
// private format says how those are really arranged.
#pragma once

#include <ATen/DimVector.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "kernels/relayout.h"

namespace softnpu {

// The numbers are the vendor's.
enum class Format {
  kUnset = -1,  // The tensor's rank decides: see format_at_rank.
  kNCHW = 0,
  kNHWC = 1,
  kND = 2,
  kNC1HWC0 = 3,
  kFractalZ = 4,
  kNDHWC = 27,
  kFractalNZ = 29,
  kNCDHW = 30,
  kNDC1HWC0 = 32,
  kFractalZ3D = 33,
  kFractalNZ16 = 50,
  kFractalNZ32 = 51,
  kFractalNZ2 = 52,
  kFractalNZ4 = 53,
  kFractalNZ8 = 54,
};

// Both throw if no storage can have that format.
Format format_numbered(std::int64_t number);
Format format_named(std::string_view name);
std::string_view name_of(Format format);
// The plain format that a private one is converted from. A plain format is its own base.
Format base_of(Format format);
bool is_private(Format format);
bool is_nz(Format format);
// The format that a tensor of this rank really gets when `wanted` is asked for.
Format format_at_rank(Format wanted, std::size_t rank);

struct Layout {
  // `run` chooses the width of FRACTAL_NZ's tiles, and 0 gives the usual one. Throws if the rank
  // does not fit.
  static Layout of(Format format, at::IntArrayRef sizes, std::int64_t item_bytes,
                   std::int64_t run = 0);

  // Whether the physical bytes differ from the logical ones. They do in every private format,
  // except for NZ matrices that are exactly one tile wide and a whole number of tiles high.
  bool is_packed() const;
  kernels::Packing packing() const;
  std::size_t logical_bytes() const;
  std::size_t physical_bytes() const;
  bool operator==(const Layout& other) const = default;

  Format format = Format::kUnset;
  at::DimVector sizes;  // The shape of the logical bytes, read as a contiguous tensor.
  std::int64_t item_bytes = 0;
  std::int64_t run = 0;  // How many channels or columns lie together; 0 in a base format.
};

}  // namespace softnpu
