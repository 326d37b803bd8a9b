// Moves elements between a plain array and a packed one, in which one axis, the channels, is cut
// into runs. Every private format is such a packing.
#pragma once

#include <array>

#include "kernels/element.h"

namespace softnpu::kernels {

// Strides count elements.
struct Packing {
  struct Axis {
    Index count = 1;
    Index plain_stride = 0;
    Index packed_stride = 0;
  };

  Index element_bytes = 1;
  Axis channels;  // Its packed stride is from one run to the next.
  Index run = 1;
  std::array<Axis, 3> others;
  Index packed_elements = 0;  // Padding included.
};

// Fills the padding with zeros.
void pack(const Packing& packing, const void* plain, void* packed);
void unpack(const Packing& packing, const void* packed, void* plain);

}  // namespace softnpu::kernels
