// AVX-512's bfloat16 instruction multiplies two neighbours along the sum at once. A pair is 32
// bits, so it is packed and tiled as if it were a float.
#pragma once

#include "kernels/isa.h"
#include "kernels/simd/tile.h"

namespace softnpu::kernels::SOFTNPU_ISA {

#if defined(SOFTNPU_ISA_avx512)
inline constexpr bool kMayHavePairs = true;
#else
inline constexpr bool kMayHavePairs = false;
#endif

// Written in assembly, so that the compiler never uses this extension in code that other CPUs run.
[[gnu::always_inline]] inline Vec add_pair_products(Vec sum, [[maybe_unused]] Vec left,
                                                    [[maybe_unused]] Vec right) {
#if defined(SOFTNPU_ISA_avx512)
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(left), "v"(right));
#endif
  return sum;
}

// Rows that are contiguous along the sum. An odd depth ends with a zero.
inline void pack_paired_rows(Operand<BFloat16> source, Index rows, Index depth, float* packed,
                             Index stride) {
  for (Index row = 0; row < rows; ++row) {
    packed[row * stride + depth / 2] = 0;
    std::memcpy(packed + row * stride, source.at(row, 0),
                static_cast<std::size_t>(depth) * sizeof(BFloat16));
  }
}

// Runs that lie along the sum. Both axes are padded with zeros to whole runs.
inline void pack_paired_panels(OperandInRuns<BFloat16> source, Index columns, Panels panels) {
  constexpr Index kPairsInRun = kRun<BFloat16> / 2;
  for (Index pair = 0; pair < panels.depth; pair += kLanes) {
    const Index runs = min(kLanes / kPairsInRun, divide_up(panels.depth - pair, kPairsInRun));
    for (Index column = 0; column < columns; column += kLanes) {
      Vec square[kLanes];
#pragma GCC unroll 16
      for (int lane = 0; lane < kLanes; ++lane) {
        using Run [[gnu::vector_size(sizeof(Vec) / 2)]] = float;
        Run halves[2];
        std::memcpy(&halves[0], source.at(2 * pair, column + lane), sizeof(Run));
        std::memcpy(&halves[1], source.at(2 * pair + (runs - 1) * kRun<BFloat16>, column + lane),
                    sizeof(Run));
        square[lane] = [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
          return __builtin_shufflevector(halves[0], halves[1], kLane...);
        }
        (LaneNumbers{});
      }
      transpose(square);
#pragma GCC unroll 16
      for (int lane = 0; lane < kLanes; ++lane) store(panels.at(pair + lane, column), square[lane]);
    }
  }
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
