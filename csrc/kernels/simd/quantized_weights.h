// Products of float rows with int8 or int4 weights, which are turned into floats in registers.
#pragma once

#include "kernels/simd/stream_rows.h"

namespace softnpu::kernels::SOFTNPU_ISA {

// A block of a product's right operand, which starts at row `first_step` and column `first_column`.
template <bool kIsInt4>
struct QuantizedWeights {
  static constexpr Index kRunLength = kRun<std::int8_t>;
  static constexpr Index kVectorBytes = kIsInt4 ? kLanes / 2 : kLanes;

  QuantizedWeights(const Matmul& product, Index step, Index column)
      : right(product.right),
        rules(*product.dequantization),
        first_step(step),
        first_column(column),
        column_stride(right.column_stride),
        element(product.element) {}

  const std::int8_t* at(Index step, Index column) const {
    const bool by_rows = column_stride == 1;
    const auto along =
        static_cast<std::size_t>(by_rows ? first_column + column : first_step + step);
    const Index across =
        by_rows ? (first_step + step) * right.row_stride : (first_column + column) * column_stride;
    const auto* data = static_cast<const std::int8_t*>(right.data);
    if constexpr (kIsInt4) return data + (across + along) / 2;
    return data + across +
           along / kRunLength * (right.run_stride != 0 ? right.run_stride : kRunLength) +
           along % kRunLength;
  }

  // Lanes past `count` are 0 and touch no memory.
  [[gnu::always_inline]] static Vec integers_at(const std::int8_t* source, Index count) {
    if constexpr (!kIsInt4) return load(source, count);
    std::uint32_t words[2] = {};
    std::memcpy(words, source, min(kLanes, 8) / 2);
    if (kLanes > 8 && count > 8) std::memcpy(words + 1, source + 4, 4);
    const Ints lanes = lane_numbers();
    const Words spread = lanes < 8 ? Words{} + words[0] : Words{} + words[1];
#if defined(SOFTNPU_ISA_avx512)
    // The lookup goes by the lowest four bits alone.
    const Vec table = {0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1};
    return _mm512_permutexvar_ps(bits_as<__m512i>(spread >> bits_as<Words>(lanes % 8 * 4)), table);
#else
    return __builtin_convertvector(bits_as<Ints>(spread << bits_as<Words>(28 - lanes * 4)) >> 28,
                                   Vec);
#endif
  }

  // Adding and subtracting a multiple of a number's power of two drops the bits that the element
  // type has no room for.
  [[gnu::always_inline]] Vec rounded(Vec value) const {
    const float multiple = element == Element::kFloat16 ? 0x1.8p13F : 0x1.8p16F;
    const Vec large = bits_as<Vec>(bits_as<Words>(value) & 0x7f800000) * multiple;
    return rules.rounds_to_element ? (value + large) - large : value;
  }

  // Where the scale and the offset of this weight are.
  Index factor_index(Index step, Index column) const {
    return (first_step + step) / rules.group_size * rules.group_stride + first_column + column;
  }
  // The number of steps from this one to the end of its group, or to `end`.
  Index steps_in_group(Index step, Index end) const {
    return min(end - step, rules.group_size - (first_step + step) % rules.group_size);
  }

  Matrices right;
  Dequantization rules;
  Index first_step;
  Index first_column;
  Index column_stride;
  Element element;
};

// For widen_block: weights along the contiguous axis.
template <bool kIsInt4>
[[gnu::always_inline]] inline Vec load_at(const QuantizedWeights<kIsInt4>& weights, Index step,
                                          Index column, Index count) {
  const Index index = weights.factor_index(step, column);
  const auto factors = [&](const float* all) {
    return weights.column_stride == 1 ? load(all + index, count) : broadcast(all[index]);
  };
  const Vec integers = weights.integers_at(weights.at(step, column), count);
  const Vec moved = weights.rules.offsets != nullptr
                        ? weights.rounded(integers + factors(weights.rules.offsets))
                        : integers;
  return weights.rounded(moved * factors(weights.rules.scales));
}

// Adds to kRows by kColumns sums, for weights that lie along the sum. The columns are `gap` apart.
template <int kRows, int kColumns, bool kHasOffsets, typename Weights>
void dot_quantized_tile(FloatRows left, const Weights& weights, Range steps, Index first, Index gap,
                        FloatRows sums) {
  Vec totals[kRows][kColumns] = {};
  const Index end = steps.begin + steps.size;
  const Index apart = weights.at(0, gap) - weights.at(0, 0);
  Index index = weights.factor_index(steps.begin, first);
  Index group_end = steps.begin + weights.steps_in_group(steps.begin, end);
  for (Index step = steps.begin; step < end; index += weights.rules.group_stride) {
    Vec tile[kRows][kColumns] = {};
    Vec offsets[kColumns] = {};
#pragma GCC unroll 4
    for (int column = 0; column < kColumns; ++column) {
      if (kHasOffsets) offsets[column] = broadcast(weights.rules.offsets[index + column * gap]);
    }
    const auto add_vector = [&](const std::int8_t* source, Index count)
        __attribute__((always_inline)) {
#pragma GCC unroll 4
      for (int column = 0; column < kColumns; ++column) {
        Vec values = weights.integers_at(source + column * apart, count);
        if (kHasOffsets) values += offsets[column];
#pragma GCC unroll 4
        for (int row = 0; row < kRows; ++row) tile[row][column] += load(left[row] + step) * values;
      }
      step += kLanes;
    };
    while (step + Weights::kRunLength <= group_end) {
      const std::int8_t* source = weights.at(step, first);
#pragma GCC unroll 4
      for (int column = 0; column < kColumns; ++column)
        __builtin_prefetch(source + column * apart + 512);
#pragma GCC unroll 8
      for (Index vector = 0; vector < Weights::kRunLength / kLanes; ++vector)
        add_vector(source + vector * Weights::kVectorBytes, kLanes);
    }
    while (step < group_end) add_vector(weights.at(step, first), group_end - step);
#pragma GCC unroll 16
    for (int cell = 0; cell < kRows * kColumns; ++cell) {
      const int column = cell % kColumns;
      totals[cell / kColumns][column] +=
          tile[cell / kColumns][column] * weights.rules.scales[index + column * gap];
    }
    group_end = min(end, group_end + weights.rules.group_size);
  }
#pragma GCC unroll 16
  for (int cell = 0; cell < kRows * kColumns; ++cell)
    sums[cell / kColumns][first + cell % kColumns * gap] +=
        sum_lanes(totals[cell / kColumns][cell % kColumns]);
}

template <bool kHasOffsets, typename Weights>
void dot_quantized_columns(FloatRows left, const Weights& weights, Range steps, Index columns,
                           FloatRows sums) {
  constexpr int kColumns = kRegisters / 8;
  constexpr int kRows = 4;
  const Index gap = columns / kColumns;
  const auto tiles = [&]<int kWidth, int kHeight>(Index column, Index row) {
    dot_quantized_tile<kHeight, kWidth, kHasOffsets>({left[row], kHeight, left.stride}, weights,
                                                     steps, column, kWidth > 1 ? gap : 0,
                                                     {sums[row], kHeight, sums.stride});
  };
  for (Index column = 0; column < gap; ++column) {
    for (Index row = 0; row < left.count; row += kRows) {
      with_count<kRows>(left.count - row,
                        [&](auto rows) { tiles.template operator()<kColumns, rows>(column, row); });
    }
  }
  for (Index column = gap * kColumns; column < columns; ++column) {
    for (Index row = 0; row < left.count; ++row) tiles.template operator()<1, 1>(column, row);
  }
}

// Adds some steps of one group to kRows by kVectors sums, for weights that lie along the columns.
// Each vector has `count` columns.
template <int kRows, int kVectors, bool kHasOffsets, typename Weights>
[[gnu::always_inline]] inline void add_quantized_tile(FloatRows left, const Weights& weights,
                                                      Range steps, Index factors, Index column,
                                                      Index count, FloatRows sums) {
  const Index apart = weights.at(1, 0) - weights.at(0, 0);
  const Index ahead = weights.right.run_stride != 0 ? 32 * apart : 256;
  const std::int8_t* sources[kVectors];
  Vec offsets[kVectors] = {};
#pragma GCC unroll 4
  for (int vector = 0; vector < kVectors; ++vector) {
    sources[vector] = weights.at(steps.begin, column + vector * kLanes);
    if (kHasOffsets)
      offsets[vector] = load(weights.rules.offsets + factors + column + vector * kLanes, count);
  }
  Vec tile[kRows][kVectors] = {};
  for (Index step = 0, place = 0; step < steps.size; ++step, place += apart) {
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector) {
      if (vector * kLanes % Weights::kRunLength == 0)
        __builtin_prefetch(sources[vector] + place + ahead);
      Vec values = weights.integers_at(sources[vector] + place, count);
      if (kHasOffsets) values += offsets[vector];
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row)
        tile[row][vector] += left[row][steps.begin + step] * values;
    }
  }
#pragma GCC unroll 16
  for (int cell = 0; cell < kRows * kVectors; ++cell) {
    const Index at = column + cell % kVectors * kLanes;
    float* sum = sums[cell / kVectors] + at;
    store(sum, load(sum) + tile[cell / kVectors][cell % kVectors] *
                               load(weights.rules.scales + factors + at, count));
  }
}

template <int kRows, bool kHasOffsets, typename Weights>
void add_quantized_rows(FloatRows left, const Weights weights, Range steps, Index columns,
                        FloatRows sums) {
  constexpr int kVectors = kRows * 8 <= kRegisters ? 4 : 2;
  const Index factors = weights.factor_index(steps.begin, 0);
  Index column = 0;
  for (; column + kVectors * kLanes <= columns; column += kVectors * kLanes)
    add_quantized_tile<kRows, kVectors, kHasOffsets>(left, weights, steps, factors, column, kLanes,
                                                     sums);
  for (; column < columns; column += kLanes)
    add_quantized_tile<kRows, 1, kHasOffsets>(left, weights, steps, factors, column,
                                              columns - column, sums);
}

// sums = left * weights, reading the weights once. The left rows are padded with zeros.
template <bool kHasOffsets, typename Weights>
void stream_quantized(FloatRows left, const Weights& weights, Index depth, Index columns,
                      FloatRows sums) {
  constexpr Index kSteps = 16;
  // So many steps of a matrix in runs keep the pieces that are read long, and their number small.
  constexpr Index kStepsInRuns = 256;
  const bool in_runs = weights.right.run_stride != 0;
  std::memset(sums.data, 0, sizeof(float) * static_cast<std::size_t>(sums.count * sums.stride));
  for (Index step = 0, count = 0; step < depth; step += count) {
    if (weights.column_stride != 1) {
      count = min(depth - step, in_runs ? kStepsInRuns : depth);
      dot_quantized_columns<kHasOffsets>(left, weights, {step, count}, columns, sums);
    } else {
      count = min(weights.steps_in_group(step, depth), in_runs ? kStepsInRuns : kSteps);
      for (Index row = 0; row < left.count; row += 4) {
        with_count<4>(left.count - row, [&](auto rows) {
          add_quantized_rows<rows, kHasOffsets>({left[row], rows, left.stride}, weights,
                                                {step, count}, columns,
                                                {sums[row], rows, sums.stride});
        });
      }
    }
  }
}

// Calls body with the product's QuantizedWeights from this row and column on.
template <typename Body>
void with_quantized_weights(const Matmul& product, Index step, Index column, const Body& body) {
  if (product.dequantization->is_int4) {
    body(QuantizedWeights<true>(product, step, column));
  } else {
    body(QuantizedWeights<false>(product, step, column));
  }
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
