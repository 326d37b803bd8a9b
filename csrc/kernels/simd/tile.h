// The pieces of a blocked product: widen both operands to float32 in the order that the
// multiplication reads them, then multiply tiles that fit the registers.
#pragma once

#include "kernels/matmul.h"
#include "kernels/simd/loops.h"
#include "kernels/simd/vec.h"

namespace softnpu::kernels::SOFTNPU_ISA {

// A tile's sums take three quarters of the registers.
inline constexpr int kTileRows = kRegisters * 3 / 8;
inline constexpr int kPanelWidth = 2 * kLanes;

// A matrix with at least one unit stride.
template <typename T>
struct Operand {
  const T* data;
  Index row_stride;
  Index column_stride;

  const T* at(Index row, Index column) const {
    return data + row * row_stride + column * column_stride;
  }
  Operand from(Index row, Index column) const {
    return {at(row, column), row_stride, column_stride};
  }
};

// A matrix whose unit-stride axis is cut into runs, as FRACTAL_NZ stores it. It may be entered
// only at the start of a run.
template <typename T>
struct OperandInRuns {
  const T* data;
  Index row_stride;
  Index column_stride;
  Index run_stride;

  const T* at(Index row, Index column) const {
    const auto along = static_cast<std::size_t>(column_stride == 1 ? column : row);
    const Index across = column_stride == 1 ? row : column;
    return data + along / kRun<T> * run_stride + across * kRun<T> + along % kRun<T>;
  }
};

// Up to `count` elements along the unit stride.
template <typename Source>
[[gnu::always_inline]] inline Vec load_at(const Source& source, Index row, Index column,
                                          Index count) {
  return load(source.at(row, column), count);
}

// Widens `rows` x `columns` elements; target(row, column) is where the vector that starts there
// goes. It may write zeros up to the next multiple of kLanes along both axes.
template <typename Source, typename Target>
void widen_block(Source source, Index rows, Index columns, const Target& target) {
  if (source.column_stride == 1) {
    for (Index row = 0; row < rows; ++row) {
      for (Index column = 0; column < columns; column += kLanes) {
        __builtin_prefetch(source.at(row + 4, column));
        store(target(row, column), load_at(source, row, column, columns - column));
      }
    }
    return;
  }
  for (Index column = 0; column < columns; column += kLanes) {
    for (Index row = 0; row < rows; row += kLanes) {
      Vec square[kLanes];
      if (column + kLanes <= columns && row + kLanes <= rows) {
#pragma GCC unroll 16
        for (int lane = 0; lane < kLanes; ++lane) {
          __builtin_prefetch(source.at(row, column + kLanes + lane), 0, 2);
          square[lane] = load_at(source, row, column + lane, kLanes);
        }
      } else {
        Vec edge[kLanes] = {};
        for (Index lane = 0; lane < min(kLanes, columns - column); ++lane) {
          edge[lane] = load_at(source, row, column + lane, rows - row);
        }
#pragma GCC unroll 16
        for (int lane = 0; lane < kLanes; ++lane) square[lane] = edge[lane];
      }
      transpose(square);
#pragma GCC unroll 16
      for (int lane = 0; lane < kLanes; ++lane) store(target(row + lane, column), square[lane]);
    }
  }
}

// A left operand: plain rows, `stride` floats apart.
template <typename T>
void pack_rows(Operand<T> source, Index rows, Index depth, float* packed, Index stride) {
  widen_block(source, rows, depth,
              [=](Index row, Index column) { return packed + row * stride + column; });
}

// A right operand: panels of kPanelWidth columns, each stored row after row.
struct Panels {
  float* data;
  Index depth;

  static constexpr Index floats(Index depth, Index columns) {
    return (round_up(depth, kLanes) + 1) * round_up(columns, kPanelWidth);
  }
  // The extra row keeps panels from sharing cache sets.
  float* at(Index row, Index column) const {
    const Index panel = column / kPanelWidth;
    return data + (panel * (round_up(depth, kLanes) + 1) + row) * kPanelWidth +
           column % kPanelWidth;
  }
};

template <typename Source>
void pack_panels(Source source, Index columns, Panels panels) {
  widen_block(source, panels.depth, columns,
              [=](Index row, Index column) { return panels.at(row, column); });
}

[[gnu::always_inline]] inline Vec add_product(Vec sum, Vec left, Vec right) {
  return sum + left * right;
}

// sums = left * panel, or sums += it, for kRows rows and the panel's first kVectors vectors.
// The strides of `left` are compile-time constants, which saves a register for each row.
template <int kRows, int kVectors, Index kRowStride, Index kStepStride, auto kAdd = add_product>
void multiply_tile(const float* left, const float* panel, Index depth, float* sums,
                   Index sums_stride, bool accumulate) {
  Vec tile[kRows][kVectors];
#pragma GCC unroll 32
  for (int cell = 0; cell < kRows * kVectors; ++cell) {
    const int row = cell / kVectors;
    const int vector = cell % kVectors;
    tile[row][vector] = accumulate ? load(sums + row * sums_stride + vector * kLanes) : Vec{};
  }
  for (Index step = 0; step < depth; ++step) {
    const Vec low = load(panel + step * kPanelWidth);
    const Vec high = load(panel + step * kPanelWidth + (kVectors - 1) * kLanes);
#pragma GCC unroll 16
    for (int row = 0; row < kRows; ++row) {
      const Vec factor = broadcast(left[row * kRowStride + step * kStepStride]);
      tile[row][0] = kAdd(tile[row][0], factor, low);
      if constexpr (kVectors == 2) tile[row][1] = kAdd(tile[row][1], factor, high);
    }
  }
#pragma GCC unroll 32
  for (int cell = 0; cell < kRows * kVectors; ++cell) {
    const int row = cell / kVectors;
    const int vector = cell % kVectors;
    store(sums + row * sums_stride + vector * kLanes, tile[row][vector]);
  }
}

// sums = left * right, or sums += it. Whole panels are written, so `sums` needs room for them, and
// what lies past `columns` is arbitrary.
template <Index kLeftStride, auto kAdd = add_product>
void multiply_packed(const float* left, Index rows, Panels right, Index columns, float* sums,
                     Index sums_stride, bool accumulate) {
  for (Index row = 0; row < rows; row += kTileRows) {
    with_count<kTileRows>(rows - row, [&](auto tile_rows) {
      for (Index column = 0; column < columns; column += kPanelWidth) {
        multiply_tile<tile_rows, 2, kLeftStride, 1, kAdd>(
            left + row * kLeftStride, right.at(0, column), right.depth,
            sums + row * sums_stride + column, sums_stride, accumulate);
      }
    });
  }
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
