// A vector of floats, and its loads and stores for each element type. What differs between
// instruction sets is here, or for their extensions in pairs.h and quads.h. The build compiles its
// users once for each, with SOFTNPU_ISA naming the namespace.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#include "kernels/element.h"

#if defined(SOFTNPU_ISA_avx512) || defined(SOFTNPU_ISA_avx2)
#include <immintrin.h>
#elif defined(SOFTNPU_ISA_neon)
#include <arm_neon.h>
#endif

namespace softnpu::kernels::SOFTNPU_ISA {

#if defined(SOFTNPU_ISA_avx512)
inline constexpr int kLanes = 16;
inline constexpr int kRegisters = 32;
#elif defined(SOFTNPU_ISA_avx2)
inline constexpr int kLanes = 8;
inline constexpr int kRegisters = 16;
#elif defined(SOFTNPU_ISA_neon)
inline constexpr int kLanes = 4;
inline constexpr int kRegisters = 32;
#else
inline constexpr int kLanes = 4;
inline constexpr int kRegisters = 16;
#endif

using Vec [[gnu::vector_size(4 * kLanes)]] = float;
using Words [[gnu::vector_size(4 * kLanes)]] = std::uint32_t;
using Ints [[gnu::vector_size(4 * kLanes)]] = std::int32_t;
using Bytes [[gnu::vector_size(kLanes)]] = std::int8_t;
using Halves [[gnu::vector_size(2 * kLanes)]] = std::uint16_t;

template <typename To, typename From>
To bits_as(From value) {
  return __builtin_bit_cast(To, value);
}

inline Vec broadcast(float value) {
  return value - Vec{};
}

inline Words zero_extend(Halves halves) {
#if defined(SOFTNPU_ISA_avx512)
  return bits_as<Words>(_mm512_cvtepu16_epi32(bits_as<__m256i>(halves)));
#elif defined(SOFTNPU_ISA_avx2)
  return bits_as<Words>(_mm256_cvtepu16_epi32(bits_as<__m128i>(halves)));
#else
  return __builtin_convertvector(halves, Words);
#endif
}

inline Vec widen(Halves halves, BFloat16 /*type*/) {
  return bits_as<Vec>(zero_extend(halves) << 16);
}

inline Halves narrow(Vec value, BFloat16 /*type*/) {
  const auto bits = bits_as<Words>(value);
  const Words nearest_even = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  const auto is_nan = (bits & 0x7fffffff) > 0x7f800000;
  return __builtin_convertvector(is_nan ? Words{} + 0x7fc0 : nearest_even, Halves);
}

inline Vec widen(Halves halves, Float16 /*type*/) {
#if defined(SOFTNPU_ISA_avx512)
  return _mm512_cvtph_ps(bits_as<__m256i>(halves));
#elif defined(SOFTNPU_ISA_avx2)
  return _mm256_cvtph_ps(bits_as<__m128i>(halves));
#elif defined(SOFTNPU_ISA_neon)
  return vcvt_f32_f16(bits_as<float16x4_t>(halves));
#else
  const Words bits = zero_extend(halves);
  const Words magnitude = bits & 0x7fff;
  const Words normal = (magnitude << 13) + ((127 - 15) << 23);
  const Words infinite = magnitude << 13 | 0x7f800000;
  // With the exponent of 0.5, one unit of the mantissa equals float16's smallest subnormal.
  const auto subnormal = bits_as<Words>(bits_as<Vec>(magnitude | 0x3f000000) - 0.5F);
  const Words finite = magnitude < 0x0400 ? subnormal : normal;
  return bits_as<Vec>((magnitude >= 0x7c00 ? infinite : finite) | (bits & 0x8000) << 16);
#endif
}

inline Halves narrow(Vec value, Float16 /*type*/) {
#if defined(SOFTNPU_ISA_avx512)
  return bits_as<Halves>(_mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
#elif defined(SOFTNPU_ISA_avx2)
  return bits_as<Halves>(_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
#elif defined(SOFTNPU_ISA_neon)
  return bits_as<Halves>(vcvt_f16_f32(value));
#else
  const auto bits = bits_as<Words>(value);
  const Words magnitude = bits & 0x7fffffff;
  const Words normal = (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // Adding 0.5 rounds to float16's smallest step.
  const Words subnormal = bits_as<Words>(bits_as<Vec>(magnitude) + 0.5F) - 0x3f000000;
  const Words infinite = magnitude > 0x7f800000 ? Words{} + 0x7e00 : Words{} + 0x7c00;
  const Words finite = magnitude < 0x38800000 ? subnormal : normal;
  return __builtin_convertvector(
      (magnitude >= 0x47800000 ? infinite : finite) | (bits >> 16 & 0x8000), Halves);
#endif
}

inline Vec load(const float* source) {
  Vec value;
  std::memcpy(&value, source, sizeof value);
  return value;
}

inline Vec load(const std::int8_t* source) {
  Bytes bytes;
  std::memcpy(&bytes, source, sizeof bytes);
#if defined(SOFTNPU_ISA_avx512)
  return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(bits_as<__m128i>(bytes)));
#elif defined(SOFTNPU_ISA_avx2)
  return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(bits_as<long long>(bytes))));
#else
  return __builtin_convertvector(bytes, Vec);
#endif
}

template <typename T>
Vec load(const T* source) {
  Halves halves;
  std::memcpy(&halves, source, sizeof halves);
  return widen(halves, T{});
}

inline void store(float* target, Vec value) {
  std::memcpy(target, &value, sizeof value);
}

// Rounds to even and saturates; NaN gives 0.
inline void store(std::int8_t* target, Vec value) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves a whole number in the low bits.
  const Vec bounded = value > 127     ? broadcast(127)
                      : value >= -128 ? value
                      : value < 0     ? broadcast(-128)
                                      : Vec{};
  const auto bytes = __builtin_convertvector(bits_as<Ints>(bounded + kRounder), Bytes);
  std::memcpy(target, &bytes, sizeof bytes);
}

template <typename T>
void store(T* target, Vec value) {
  const Halves halves = narrow(value, T{});
  std::memcpy(target, &halves, sizeof halves);
}

// Up to `count` elements that lie `stride` apart; lanes past `count` are 0 and touch no memory.
template <typename T>
[[gnu::always_inline]] inline Vec load(const T* source, Index count, Index stride = 1) {
  if (count >= kLanes && stride == 1) [[likely]] {
    return load(source);
  }
  T gathered[kLanes] = {};
  for (Index lane = 0; lane < kLanes && lane < count; ++lane)
    gathered[lane] = source[lane * stride];
  return load(gathered);
}

template <typename T>
[[gnu::always_inline]] inline void store(T* target, Vec value, Index count, Index stride = 1) {
  if (count >= kLanes && stride == 1) [[likely]] {
    return store(target, value);
  }
  T narrowed[kLanes];
  store(narrowed, value);
  for (Index lane = 0; lane < kLanes && lane < count; ++lane)
    target[lane * stride] = narrowed[lane];
}

// Counts the true lanes in the result of a vector comparison.
inline int count_true(Ints truths) {
#if defined(SOFTNPU_ISA_avx512)
  return __builtin_popcount(_mm512_movepi32_mask(bits_as<__m512i>(truths)));
#elif defined(SOFTNPU_ISA_avx2)
  return __builtin_popcount(_mm256_movemask_ps(bits_as<__m256>(truths)));
#else
  return -(truths[0] + truths[1] + truths[2] + truths[3]);
#endif
}

using LaneNumbers = std::make_integer_sequence<int, kLanes>;

template <int... kLane>
Ints lane_numbers(std::integer_sequence<int, kLane...> /*lanes*/) {
  return Ints{kLane...};
}

inline Ints lane_numbers() {
  return lane_numbers(LaneNumbers{});
}

inline Vec larger(Vec left, Vec right) {
  return left > right ? left : right;
}

// Lane i gets lane i ^ kDistance.
template <int kDistance, int... kLane>
Vec exchange(Vec value, std::integer_sequence<int, kLane...> /*lanes*/) {
  return __builtin_shufflevector(value, value, (kLane ^ kDistance)...);
}

template <int kDistance = kLanes / 2>
float sum_lanes(Vec value) {
  if constexpr (kDistance == 0) {
    return value[0];
  } else {
    return sum_lanes<kDistance / 2>(value + exchange<kDistance>(value, LaneNumbers{}));
  }
}

template <int kDistance = kLanes / 2>
float largest_lane(Vec value) {
  if constexpr (kDistance == 0) {
    return value[0];
  } else {
    return largest_lane<kDistance / 2>(larger(value, exchange<kDistance>(value, LaneNumbers{})));
  }
}

// Swaps the off-diagonal blocks of every 2 x 2 grid of blocks that are kSize lanes wide.
template <int kSize, typename Vector, int... kLane>
void swap_blocks(Vector& upper, Vector& lower, std::integer_sequence<int, kLane...> /*lanes*/) {
  const Vector first = upper;
  upper =
      __builtin_shufflevector(first, lower, (kLane & kSize ? kLanes + kLane - kSize : kLane)...);
  lower =
      __builtin_shufflevector(first, lower, (kLane & kSize ? kLanes + kLane : kLane + kSize)...);
}

// Pins a vector in a register. GCC would otherwise load it again for each multiply-add, and run out
// of load ports.
[[gnu::always_inline]] inline Vec in_register(Vec value) {
#if defined(SOFTNPU_ISA_avx512) || defined(SOFTNPU_ISA_avx2)
  asm("" : "+v"(value));
#endif
  return value;
}

// Lane i gets the sum of vector i's lanes, for far fewer shuffles than summing each alone.
template <int kSize = kLanes / 2, typename Vector>
[[gnu::always_inline]] inline Vector sum_each(Vector (&vectors)[kLanes]) {
  if constexpr (kSize == 0) {
    return vectors[0];
  } else {
#pragma GCC unroll 8
    for (int index = 0; index < kSize; ++index) {
      swap_blocks<kSize>(vectors[index], vectors[index + kSize], LaneNumbers{});
      vectors[index] += vectors[index + kSize];
    }
    return sum_each<kSize / 2>(vectors);
  }
}

template <int kSize = kLanes / 2>
[[gnu::always_inline]] inline void transpose(Vec (&square)[kLanes]) {
  if constexpr (kSize > 0) {
#pragma GCC unroll 16
    for (int row = 0; row < kLanes; ++row) {
      if ((row & kSize) == 0) swap_blocks<kSize>(square[row], square[row + kSize], LaneNumbers{});
    }
    transpose<kSize / 2>(square);
  }
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
