#include "kernels/simd/dropout.h"

#include "kernels/simd/entry_points.h"

namespace softnpu::kernels::SOFTNPU_ISA {

void write_dropout_bits(const Dropout& dropout, Index count, std::uint8_t* bits) {
  for (Index first = 0; first < count; first += kLanes) {
    const Ints kept = kept_lanes(dropout, first, count - first);
    for (Index lane = 0; lane < kLanes && first + lane < count; ++lane) {
      bits[(first + lane) / 8] |= (kept[lane] & 1) << (first + lane) % 8;
    }
  }
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
