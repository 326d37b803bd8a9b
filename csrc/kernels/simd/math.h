// Elementary functions of vectors, good to about one part in ten million.
#pragma once

#include "kernels/simd/vec.h"

namespace softnpu::kernels::SOFTNPU_ISA {

inline constexpr float kInfinity = __builtin_inff();

// For x <= 0, or NaN. Results below float32's smallest normal number are 0.
inline Vec exp_of_negative(Vec x) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves a whole number in the low bits.
  const Vec shifted = x * 1.44269504F + kRounder;
  const Vec power = shifted - kRounder;
  // ln 2 in two parts, so that the first product is exact.
  const Vec rest = x - power * 0.693359375F + power * 2.12194440e-4F;
  Vec series = broadcast(1.0F / 720);
  series = series * rest + 1.0F / 120;
  series = series * rest + 1.0F / 24;
  series = series * rest + 1.0F / 6;
  series = series * rest + 0.5F;
  series = series * rest + 1;
  series = series * rest + 1;
  const auto scale = bits_as<Vec>((bits_as<Words>(shifted) + 127) << 23);
  return x < -87.0F ? Vec{} : series * scale;
}

inline Vec sigmoid(Vec x) {
  const Vec small = exp_of_negative(x < 0 ? x : -x);
  return (x < 0 ? small : broadcast(1)) / (1 + small);
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
