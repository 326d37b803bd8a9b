// What the 16-bit and the int8 products share: how they are cut up, and how operands are read.
#pragma once

#include "kernels/parallel.h"
#include "kernels/simd/stream_runs.h"

namespace softnpu::kernels::SOFTNPU_ISA {

// A packed block of the right operand (256 KiB) stays in L2 and a tile's left rows in L1.
inline constexpr Index kBlockDepth = 256;
inline constexpr Index kBlockColumns = 256;
inline constexpr Index kBlockRows = 576;
inline constexpr Index kStripRows = 48;  // A multiple of both kTileRows and kLanes.
inline constexpr Index kStripStride = kBlockDepth + kLanes;
inline constexpr Index kColumnUnit = 32;  // A multiple of both kPanelWidth and any run.
// A thin product's float32 sums (16 KiB) stay in L1.
inline constexpr Index kThinSums = 4096;

template <typename T>
T* element_of(const Matrices& matrices, Index batch, Index row, Index column) {
  return static_cast<T*>(matrices.data) + batch * matrices.batch_stride +
         row * matrices.row_stride + column * matrices.column_stride;
}

template <typename T>
Operand<T> operand(const Matrices& matrices, Index batch, Index row, Index column) {
  return {element_of<T>(matrices, batch, row, column), matrices.row_stride, matrices.column_stride};
}

template <typename T>
OperandInRuns<T> operand_in_runs(const Matrices& matrices, Index batch, Index row, Index column) {
  OperandInRuns<T> whole{element_of<T>(matrices, batch, 0, 0), matrices.row_stride,
                         matrices.column_stride, matrices.run_stride};
  whole.data = whole.at(row, column);
  return whole;
}

// Chooses at least `fewest` parts, and more if the threads can then share the work evenly. Each
// part makes `other_items` items of work.
inline Index balanced_parts(Index fewest, Index most, Index other_items, int threads) {
  const Index parts = other_items >= 4 * Index{threads} || other_items % threads == 0
                          ? fewest
                          : round_up(fewest, threads);
  return min(parts, most);
}

inline Index thin_parts(Index m, Index n, Index batches, int threads) {
  return balanced_parts(divide_up(n, kThinSums / m / kColumnUnit * kColumnUnit),
                        divide_up(n, kColumnUnit), batches, threads);
}

// Calls body(batch, rows, columns) for blocks that cover the output.
template <typename Body>
void for_each_block(Index batches, Index m, Index n, int threads, const Body& body) {
  Index row_parts = divide_up(m, kBlockRows);
  Index column_parts = divide_up(n, kBlockColumns);
  // Each cut makes another thread pack the other operand again, so cut the longer side.
  if (m / row_parts > 2 * n / column_parts) {
    row_parts = balanced_parts(row_parts, divide_up(m, kTileRows), batches * column_parts, threads);
  } else {
    column_parts =
        balanced_parts(column_parts, divide_up(n, kColumnUnit), batches * row_parts, threads);
  }
  parallel_for(batches * row_parts * column_parts, threads, [&](Index item) {
    body(item / (row_parts * column_parts), piece(m, kTileRows, row_parts, item % row_parts),
         piece(n, kColumnUnit, column_parts, item / row_parts % column_parts));
  });
}

template <typename T>
void widen_rows(Operand<T> source, Index depth, FloatRows rows) {
  for (Index row = 0; row < rows.count; ++row) {
    for (Index step = 0; step < depth; step += kLanes) {
      store(rows[row] + step, load(source.at(row, step), depth - step, source.column_stride));
    }
  }
}

// sums = left * right over part of the sum, reading `right` once.
template <typename T>
void stream_product(FloatRows left, const Matrices& right, Index batch, Range steps, Range columns,
                    FloatRows sums) {
  left.data += steps.begin;
  if (right.run_stride != 0) {
    multiply_runs(left, operand_in_runs<T>(right, batch, steps.begin, columns.begin), steps.size,
                  columns.size, sums);
  } else if (right.row_stride == 1) {
    dot_columns(left, operand<T>(right, batch, steps.begin, columns.begin), steps.size,
                columns.size, sums);
  } else {
    std::memset(sums.data, 0, sizeof(float) * static_cast<std::size_t>(sums.count * sums.stride));
    add_scaled_rows(left, operand<T>(right, batch, steps.begin, columns.begin), steps.size,
                    columns.size, sums);
  }
}

template <typename T>
void pack_right(const Matrices& right, Index batch, Index step, Range columns, Panels panels) {
  if (right.run_stride != 0) {
    pack_panels(operand_in_runs<T>(right, batch, step, columns.begin), columns.size, panels);
  } else {
    pack_panels(operand<T>(right, batch, step, columns.begin), columns.size, panels);
  }
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
