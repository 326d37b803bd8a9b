// Products of float rows with int8 or int4 weights, which are turned into floats in registers.
#pragma once

#include "kernels/simd/stream_rows.h"

namespace softnpu::kernels::SOFTNPU_ISA {

// A block of a product's right operand, which starts at row `first_step` and column `first_column`.
template <bool kIsInt4>
struct QuantizedWeights {
  QuantizedWeights(const Matmul& product, Index step, Index column)
      : right(product.right),
        rules(*product.dequantization),
        width(product.n),
        first_step(step),
        first_column(column),
        column_stride(right.column_stride) {
    // Adding and subtracting this many times a number's power of two drops the bits that the
    // element type has no room for.
    const float dropped = product.element == Element::kFloat16 ? 0x1.8p13F : 0x1.8p16F;
    rounder = broadcast(rules.rounds_to_element ? dropped : 0);
  }

  const std::int8_t* at(Index step, Index column) const {
    const bool by_rows = column_stride == 1;
    const auto along =
        static_cast<std::size_t>(by_rows ? first_column + column : first_step + step);
    const Index across =
        by_rows ? (first_step + step) * right.row_stride : (first_column + column) * column_stride;
    const auto* data = static_cast<const std::int8_t*>(right.data);
    if constexpr (kIsInt4) return data + (across + along) / 2;
    constexpr std::size_t kLength = kRun<std::int8_t>;
    return data + across + along / kLength * (right.run_stride != 0 ? right.run_stride : kLength) +
           along % kLength;
  }

  // Lanes past `count` are 0 and touch no memory.
  [[gnu::always_inline]] static Vec integers_at(const std::int8_t* source, Index count) {
    if constexpr (!kIsInt4) return load(source, count);
    std::uint32_t words[2] = {};
    std::memcpy(words, source, min(kLanes, 8) / 2);
    if (kLanes > 8 && count > 8) std::memcpy(words + 1, source + 4, 4);
    const Ints lanes = lane_numbers();
    const Words spread = lanes < 8 ? Words{} + words[0] : Words{} + words[1];
    return __builtin_convertvector(
        bits_as<Ints>(spread << bits_as<Words>(28 - lanes % 8 * 4)) >> 28, Vec);
  }

  [[gnu::always_inline]] Vec rounded(Vec value) const {
    const auto power = bits_as<Vec>(bits_as<Words>(value) & 0x7f800000);
    const Vec moved = value + power * rounder;
    return moved - in_register(power) * rounder;
  }

  template <bool kHasOffsets>
  [[gnu::always_inline]] Vec dequantized(Vec integers, Vec offset, Vec scale) const {
    return rounded((kHasOffsets ? rounded(integers + offset) : integers) * scale);
  }

  // Where the scale and the offset of this weight are.
  Index factor_index(Index step, Index column) const {
    return (first_step + step) / rules.group_size * width + first_column + column;
  }
  // The number of steps from this one to the end of its group, or to `end`.
  Index steps_in_group(Index step, Index end) const {
    return min(end - step, rules.group_size - (first_step + step) % rules.group_size);
  }

  Matrices right;
  Dequantization rules;
  Index width;
  Index first_step;
  Index first_column;
  Index column_stride;
  Vec rounder;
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
  const Vec scale = factors(weights.rules.scales);
  return weights.rules.offsets != nullptr
             ? weights.template dequantized<true>(integers, factors(weights.rules.offsets), scale)
             : weights.template dequantized<false>(integers, Vec{}, scale);
}

// Adds to kRows by kColumns sums, for weights that lie along the sum. The columns are `gap` apart.
template <int kRows, int kColumns, bool kHasOffsets, typename Weights>
void dot_quantized_tile(FloatRows left, const Weights& weights, Range steps, Index first, Index gap,
                        FloatRows sums) {
  Vec tile[kRows][kColumns] = {};
  const Index end = steps.begin + steps.size;
  const Index apart = weights.at(0, gap) - weights.at(0, 0);
  for (Index step = steps.begin; step < end;) {
    const Index index = weights.factor_index(step, first);
    Vec scales[kColumns];
    Vec offsets[kColumns] = {};
#pragma GCC unroll 4
    for (int column = 0; column < kColumns; ++column) {
      scales[column] = broadcast(weights.rules.scales[index + column * gap]);
      if (kHasOffsets) offsets[column] = broadcast(weights.rules.offsets[index + column * gap]);
    }
    const auto add_step = [&](Index count) __attribute__((always_inline)) {
      const std::int8_t* source = weights.at(step, first);
#pragma GCC unroll 4
      for (int column = 0; column < kColumns; ++column) {
        __builtin_prefetch(source + column * apart + 512);
        const Vec values = weights.template dequantized<kHasOffsets>(
            weights.integers_at(source + column * apart, count), offsets[column], scales[column]);
#pragma GCC unroll 4
        for (int row = 0; row < kRows; ++row) tile[row][column] += load(left[row] + step) * values;
      }
      step += kLanes;
    };
    const Index group_end = step + weights.steps_in_group(step, end);
    while (step + kLanes <= group_end) add_step(kLanes);
    if (step < group_end) add_step(group_end - step);
  }
#pragma GCC unroll 16
  for (int cell = 0; cell < kRows * kColumns; ++cell)
    sums[cell / kColumns][first + cell % kColumns * gap] +=
        sum_lanes(tile[cell / kColumns][cell % kColumns]);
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

// Adds some steps of one group, for weights that lie along the columns.
template <int kSteps, bool kHasOffsets, typename Weights>
void add_quantized_rows(FloatRows left, const Weights& weights, Range steps, Index columns,
                        FloatRows sums) {
  const Index index = weights.factor_index(steps.begin, 0);
  const Index apart = weights.at(1, 0) - weights.at(0, 0);
  const auto add_vector = [&](Index column, Index count) __attribute__((always_inline)) {
    const Vec scale = load(weights.rules.scales + index + column, count);
    const Vec offset = kHasOffsets ? load(weights.rules.offsets + index + column, count) : Vec{};
    const std::int8_t* source = weights.at(steps.begin, column);
    for (Index step = steps.begin; step < steps.begin + steps.size; step += kSteps) {
      Vec values[kSteps];
#pragma GCC unroll 8
      for (int next = 0; next < kSteps; ++next, source += apart) {
        __builtin_prefetch(source + 16 * apart, 0, 2);
        values[next] = weights.template dequantized<kHasOffsets>(weights.integers_at(source, count),
                                                                 offset, scale);
      }
      for (Index row = 0; row < left.count; ++row) {
        Vec sum = load(sums[row] + column);
#pragma GCC unroll 8
        for (int next = 0; next < kSteps; ++next)
          sum += broadcast(left[row][step + next]) * values[next];
        store(sums[row] + column, sum);
      }
    }
  };
  Index column = 0;
  for (; column + kLanes <= columns; column += kLanes) add_vector(column, kLanes);
  if (column < columns) add_vector(column, columns - column);
}

// sums = left * weights, reading the weights once. The left rows are padded with zeros.
template <bool kHasOffsets, typename Weights>
void stream_quantized(FloatRows left, const Weights& weights, Index depth, Index columns,
                      FloatRows sums) {
  constexpr Index kSteps = 8;
  // So many steps of a matrix in runs keep the pieces that are read long, and their number small.
  constexpr Index kStepsInRuns = 256;
  const bool in_runs = weights.right.run_stride != 0;
  std::memset(sums.data, 0, sizeof(float) * static_cast<std::size_t>(sums.count * sums.stride));
  for (Index step = 0, count = 0; step < depth; step += count) {
    if (weights.column_stride != 1) {
      count = min(depth - step, in_runs ? kStepsInRuns : depth);
      dot_quantized_columns<kHasOffsets>(left, weights, {step, count}, columns, sums);
    } else if (const Index rest = weights.steps_in_group(step, depth); rest >= kSteps) {
      count = in_runs ? min(rest / kSteps * kSteps, kStepsInRuns) : kSteps;
      add_quantized_rows<kSteps, kHasOffsets>(left, weights, {step, count}, columns, sums);
    } else {
      count = rest;
      add_quantized_rows<1, kHasOffsets>(left, weights, {step, count}, columns, sums);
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
