// Products of a few float32 rows with a large 16-bit matrix, which is read once, in memory order.
#pragma once

#include "kernels/simd/tile.h"

namespace softnpu::kernels::SOFTNPU_ISA {

// How far reading runs ahead of arithmetic, to cover the latency of memory.
inline constexpr Index kPrefetchElements = 2048;

// Rows of floats, each zero-padded to a multiple of kLanes.
struct FloatRows {
  float* data;
  Index count;
  Index stride;

  float* operator[](Index row) const { return data + row * stride; }
};

// The tile's columns are `gap` apart: the hardware fetches several long streams much faster than
// one.
template <int kRows, int kColumns, typename T>
void dot_tile(const float* left, Index left_stride, Operand<T> right, Index depth, Index gap,
              float* sums, Index sums_stride) {
  Vec tile[kRows][kColumns] = {};
  constexpr Index kLead = 512 / sizeof(T);
  const Index ahead = depth >= kLead ? kLead : 2 * kLead / max(depth, 1) * right.column_stride;
  const auto add_step = [&](Index step, Index count) __attribute__((always_inline)) {
    Vec weights[kColumns];
#pragma GCC unroll 8
    for (int column = 0; column < kColumns; ++column)
      weights[column] = load(right.at(step, column * gap), count);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const Vec values = in_register(load(left + row * left_stride + step));
#pragma GCC unroll 8
      for (int column = 0; column < kColumns; ++column)
        tile[row][column] += values * weights[column];
    }
  };
  constexpr Index kLine = 64 / sizeof(T);
  Index step = 0;
  for (; step + kLine <= depth; step += kLine) {
#pragma GCC unroll 8
    for (int column = 0; column < kColumns; ++column)
      __builtin_prefetch(right.at(step, column * gap) + ahead);
#pragma GCC unroll 4
    for (Index offset = 0; offset < kLine; offset += kLanes) add_step(step + offset, kLanes);
  }
  for (; step < depth; step += kLanes) add_step(step, depth - step);

  constexpr int kRowsAtOnce = min(kRows, kLanes / kColumns);
#pragma GCC unroll 8
  for (int first = 0; first < kRows; first += kRowsAtOnce) {
    Vec cells[kLanes] = {};
#pragma GCC unroll 16
    for (int cell = 0; cell < kRowsAtOnce * kColumns; ++cell) {
      cells[cell] = tile[min(first + cell / kColumns, kRows - 1)][cell % kColumns];
    }
    float totals[kLanes];
    store(totals, sum_each(cells));
#pragma GCC unroll 16
    for (int cell = 0; cell < kRowsAtOnce * kColumns; ++cell) {
      if (const int row = first + cell / kColumns; row < kRows)
        sums[row * sums_stride + cell % kColumns * gap] = totals[cell];
    }
  }
}

// sums = left * right, where each column of `right` is contiguous.
template <typename T>
void dot_columns(FloatRows left, Operand<T> right, Index depth, Index columns, FloatRows sums) {
  constexpr int kMostRows = kRegisters / 4;
  right.row_stride = 1;
  for (Index row = 0; row < left.count; row += kMostRows) {
    with_count<kMostRows>(left.count - row, [&](auto rows) {
      constexpr int kColumns = rows == 1 ? min(8, Index{kLanes}) : rows <= kMostRows / 2 ? 4 : 3;
      const Index gap = columns / kColumns;
      for (Index column = 0; column < gap; ++column) {
        dot_tile<rows, kColumns>(left[row], left.stride, right.from(0, column), depth, gap,
                                 sums[row] + column, sums.stride);
      }
      for (Index column = gap * kColumns; column < columns; ++column) {
        dot_tile<rows, 1>(left[row], left.stride, right.from(0, column), depth, 0,
                          sums[row] + column, sums.stride);
      }
    });
  }
}

template <int kSteps, typename T>
void add_scaled_step(FloatRows left, Index step, Operand<T> right, Index columns, FloatRows sums) {
  const Index ahead = max(kSteps, kPrefetchElements / columns);
  const auto add_vector = [&](Index column, Index count) __attribute__((always_inline)) {
    Vec weights[kSteps];
#pragma GCC unroll 8
    for (int offset = 0; offset < kSteps; ++offset) {
      __builtin_prefetch(right.at(step + offset + ahead, column), 0, 2);
      weights[offset] = load(right.at(step + offset, column), count);
    }
    for (Index row = 0; row < left.count; ++row) {
      Vec sum = load(sums[row] + column);
#pragma GCC unroll 8
      for (int offset = 0; offset < kSteps; ++offset) {
        sum += broadcast(left[row][step + offset]) * weights[offset];
      }
      store(sums[row] + column, sum);
    }
  };
  Index column = 0;
  for (; column + kLanes <= columns; column += kLanes) add_vector(column, kLanes);
  if (column < columns) add_vector(column, columns - column);
}

// sums += left * right, where each row of `right` is contiguous.
template <typename T>
void add_scaled_rows(FloatRows left, Operand<T> right, Index depth, Index columns, FloatRows sums) {
  constexpr int kSteps = 8;
  right.column_stride = 1;
  Index step = 0;
  for (; step + kSteps <= depth; step += kSteps) {
    add_scaled_step<kSteps>(left, step, right, columns, sums);
  }
  for (; step < depth; ++step) add_scaled_step<1>(left, step, right, columns, sums);
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
