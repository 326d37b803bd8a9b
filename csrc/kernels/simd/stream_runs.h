// Products of a few float32 rows with a large matrix that is stored in runs (FRACTAL_NZ).
#pragma once

#include "kernels/parallel.h"
#include "kernels/simd/stream_rows.h"

namespace softnpu::kernels::SOFTNPU_ISA {

// Vectors of the matrix that are used together, and so places in memory that are read at once.
inline constexpr int kStreams = 8;

// The runs lie along the sum, and a run's columns follow each other. So each column gets a vector
// of partial sums, and the columns are swept once for each few runs.
template <typename T>
void dot_runs(FloatRows left, OperandInRuns<T> right, Index depth, Index columns, FloatRows sums) {
  const Index width = 2048 / left.count;  // Long streams, but partial sums that stay in L2.
  const Scratch partial(left.count * width * kLanes);
  for (Index first = 0; first < columns; first += width) {
    const Index count = min(width, columns - first);
    std::memset(partial.get(), 0, sizeof(Vec) * static_cast<std::size_t>(left.count * count));
    for (Index step = 0; step < depth; step += Index{kStreams} * kLanes) {
      with_count<kStreams>(divide_up(depth - step, kLanes), [&](auto used) {
        constexpr int kUsed = used;
        const T* sources[kUsed];
        for (int stream = 0; stream < kUsed; ++stream) {
          sources[stream] = right.at(step + stream * kLanes, first);
        }
        for (Index column = 0; column < count; ++column) {
          Vec weights[kUsed];
#pragma GCC unroll 8
          for (int stream = 0; stream < kUsed; ++stream) {
            if (column % 2 == 0) __builtin_prefetch(sources[stream] + (column + 16) * kRun<T>);
            weights[stream] = load(sources[stream] + column * kRun<T>);
          }
          for (Index row = 0; row < left.count; ++row) {
            float* cell = partial.get() + (column * left.count + row) * kLanes;
            Vec sum = load(cell);
#pragma GCC unroll 8
            for (int stream = 0; stream < kUsed; ++stream) {
              sum += load(left[row] + step + stream * kLanes) * weights[stream];
            }
            store(cell, sum);
          }
        }
      });
    }
    for (Index cell = 0; cell < count * left.count; ++cell) {
      sums[cell % left.count][first + cell / left.count] =
          sum_lanes(load(partial.get() + cell * kLanes));
    }
  }
}

// The runs lie along the columns, and a run's rows follow each other: sums stay in registers.
template <int kRows, int kVectors, typename T>
void add_scaled_runs(FloatRows left, OperandInRuns<T> right, Index depth, Index column,
                     FloatRows sums) {
  const T* sources[kVectors];
  for (int vector = 0; vector < kVectors; ++vector)
    sources[vector] = right.at(0, column + vector * kLanes);
  Vec tile[kRows][kVectors] = {};
  for (Index step = 0; step < depth; ++step) {
#pragma GCC unroll 8
    for (int vector = 0; vector < kVectors; ++vector) {
      __builtin_prefetch(sources[vector] + (step + 32) * kRun<T>);
      const Vec weights = load(sources[vector] + step * kRun<T>);
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row)
        tile[row][vector] += broadcast(left[row][step]) * weights;
    }
  }
  for (int row = 0; row < kRows; ++row) {
    for (int vector = 0; vector < kVectors; ++vector) {
      store(sums[row] + column + vector * kLanes, tile[row][vector]);
    }
  }
}

// sums = left * right.
template <typename T>
void multiply_runs(FloatRows left, OperandInRuns<T> right, Index depth, Index columns,
                   FloatRows sums) {
  if (right.column_stride != 1) return dot_runs(left, right, depth, columns, sums);
  with_count<kThinRows>(left.count, [&](auto rows) {
    constexpr int kVectors = min(kStreams, max(1, kRegisters * 3 / 4 / rows));
    Index column = 0;
    for (; column + kVectors * kLanes <= columns; column += kVectors * kLanes) {
      add_scaled_runs<rows, kVectors>(left, right, depth, column, sums);
    }
    for (; column < columns; column += kLanes)
      add_scaled_runs<rows, 1>(left, right, depth, column, sums);
  });
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
