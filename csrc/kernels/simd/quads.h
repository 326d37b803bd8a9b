// VNNI and Arm's dot product instruction multiply four neighbouring int8 values along the sum at
// once, and add them to a 32-bit lane. Use these only if has_int8_instructions() says so.
#pragma once

#include "kernels/isa.h"
#include "kernels/simd/loops.h"
#include "kernels/simd/vec.h"

namespace softnpu::kernels::SOFTNPU_ISA {

inline constexpr Index kQuadBytes = Index{4} * kLanes;

// x86 takes one operand as unsigned, so weights go in with this added. The caller takes this many
// times the row's sum off again.
#if defined(__x86_64__)
inline constexpr std::uint32_t kWeightBias = 128;
#else
inline constexpr std::uint32_t kWeightBias = 0;
#endif

[[gnu::always_inline]] inline Words biased(Words weights) {
  return weights ^ kWeightBias * 0x01010101U;
}

// Written in assembly, so that the compiler never uses these extensions in code that other CPUs
// run.
[[gnu::always_inline]] inline Words add_quad_products(Words sum, [[maybe_unused]] Words values,
                                                      [[maybe_unused]] Words biased_weights) {
#if defined(SOFTNPU_ISA_avx512)
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(biased_weights), "vm"(values));
#elif defined(SOFTNPU_ISA_avx2) && SOFTNPU_COMPILER_HAS_AVX_VNNI
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(biased_weights), "xm"(values));
#elif defined(SOFTNPU_ISA_neon)
  asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
      : "+w"(sum)
      : "w"(biased_weights), "w"(values));
#endif
  return sum;
}

// Bytes past `count` are 0 and touch no memory.
[[gnu::always_inline]] inline Words load_quads(const void* source, Index count = kQuadBytes) {
  Words quads{};
  if (count >= kQuadBytes) [[likely]] {
    std::memcpy(&quads, source, sizeof quads);
  } else if (count > 0) {
    std::memcpy(&quads, source, static_cast<std::size_t>(count));
  }
  return quads;
}

[[gnu::always_inline]] inline void store_quads(void* target, Words quads) {
  std::memcpy(target, &quads, sizeof quads);
}

// Takes elements of kSize bytes from the two in turns, from the lower or the upper half of each 16
// bytes. Every instruction set has this shuffle.
template <int kSize, int kHalf, int... kByte>
[[gnu::always_inline]] inline Words interleave(Words first, Words second,
                                               std::integer_sequence<int, kByte...> /*bytes*/) {
  using AllBytes [[gnu::vector_size(sizeof(Words))]] = std::int8_t;
  return bits_as<Words>(
      __builtin_shufflevector(bits_as<AllBytes>(first), bits_as<AllBytes>(second),
                              (kByte / kSize % 2 * kQuadBytes + kByte / 16 * 16 + kHalf * 8 +
                               kByte % 16 / (2 * kSize) * kSize + kByte % kSize)...));
}

// Turns four rows of kQuadBytes columns into a quad for each column. Lane i of vector j then has
// column i / 4 * 16 + j * 4 + i % 4.
[[gnu::always_inline]] inline void rows_to_quads(Words* rows) {
  constexpr std::make_integer_sequence<int, kQuadBytes> kAll{};
  const Words low[] = {interleave<1, 0>(rows[0], rows[1], kAll),
                       interleave<1, 0>(rows[2], rows[3], kAll)};
  const Words high[] = {interleave<1, 1>(rows[0], rows[1], kAll),
                        interleave<1, 1>(rows[2], rows[3], kAll)};
  rows[0] = interleave<2, 0>(low[0], low[1], kAll);
  rows[1] = interleave<2, 1>(low[0], low[1], kAll);
  rows[2] = interleave<2, 0>(high[0], high[1], kAll);
  rows[3] = interleave<2, 1>(high[0], high[1], kAll);
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
