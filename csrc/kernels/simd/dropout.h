// Dropout's decisions, a vector at a time.
#pragma once

#include "kernels/dropout.h"
#include "kernels/simd/vec.h"

namespace softnpu::kernels::SOFTNPU_ISA {

// Nonzero in the lanes that are kept, for up to `count` elements from number `first` on.
inline Ints kept_lanes(const Dropout& dropout, Index first, Index count) {
  if (dropout.bits != nullptr) {
    Ints kept{};
    for (Index lane = 0; lane < kLanes && lane < count; ++lane) {
      kept[lane] = dropout.bits[(first + lane) / 8] >> (first + lane) % 8 & 1;
    }
    return kept;
  }
  const std::uint64_t counter = dropout.key + static_cast<std::uint64_t>(first);
  const auto lanes = bits_as<Words>(lane_numbers());
  const Words low = lanes + static_cast<std::uint32_t>(counter);
  const Words high = static_cast<std::uint32_t>(counter >> 32) - bits_as<Words>(low < lanes);
  Words hash = low * 0x9e3779b1;
  hash = (hash ^ hash >> 16 ^ high) * 0x85ebca6b;
  hash = (hash ^ hash >> 13) * 0xc2b2ae35;
  return hash >> 8 < static_cast<std::uint32_t>(dropout.keep_probability * 0x1p24F);
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
