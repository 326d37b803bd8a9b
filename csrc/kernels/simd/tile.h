// The pieces of a blocked product: widen both operands to float32 in the order that the
// multiplication reads them, then multiply tiles that fit the registers.
#pragma once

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

// Widens `rows` x `columns` elements; target(row, column) is where the vector that starts there
// goes. It may write zeros up to the next multiple of kLanes along both axes.
template <typename T, typename Target>
void widen_block(Operand<T> source, Index rows, Index columns, const Target& target) {
  if (source.column_stride == 1) {
    for (Index row = 0; row < rows; ++row) {
      for (Index column = 0; column < columns; column += kLanes) {
        __builtin_prefetch(source.at(row + 4, column));
        store(target(row, column), load(source.at(row, column), columns - column));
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
          square[lane] = load(source.at(row, column + lane));
        }
      } else {
        Vec edge[kLanes] = {};
        for (Index lane = 0; lane < min(kLanes, columns - column); ++lane) {
          edge[lane] = load(source.at(row, column + lane), rows - row);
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

template <typename T>
void pack_panels(Operand<T> source, Index columns, Panels panels) {
  widen_block(source, panels.depth, columns,
              [=](Index row, Index column) { return panels.at(row, column); });
}

template <int kRows, Index kLeftStride>
void multiply_tile(const float* left, const float* panel, Index depth, float* sums,
                   Index sums_stride, bool accumulate) {
  Vec tile[kRows][2];
#pragma GCC unroll 16
  for (int row = 0; row < kRows; ++row) {
    tile[row][0] = accumulate ? load(sums + row * sums_stride) : Vec{};
    tile[row][1] = accumulate ? load(sums + row * sums_stride + kLanes) : Vec{};
  }
  for (Index step = 0; step < depth; ++step) {
    const Vec low = load(panel + step * kPanelWidth);
    const Vec high = load(panel + step * kPanelWidth + kLanes);
#pragma GCC unroll 16
    for (int row = 0; row < kRows; ++row) {
      const Vec factor = broadcast(left[row * kLeftStride + step]);
      tile[row][0] += factor * low;
      tile[row][1] += factor * high;
    }
  }
#pragma GCC unroll 16
  for (int row = 0; row < kRows; ++row) {
    store(sums + row * sums_stride, tile[row][0]);
    store(sums + row * sums_stride + kLanes, tile[row][1]);
  }
}

// sums = left * right, or sums += it. Whole panels are written, so `sums` needs room for them, and
// what lies past `columns` is arbitrary. A constant stride spares the tile a register a row.
template <Index kLeftStride>
void multiply_packed(const float* left, Index rows, Panels right, Index columns, float* sums,
                     Index sums_stride, bool accumulate) {
  for (Index row = 0; row < rows; row += kTileRows) {
    with_count<kTileRows>(rows - row, [&](auto tile_rows) {
      for (Index column = 0; column < columns; column += kPanelWidth) {
        multiply_tile<tile_rows, kLeftStride>(left + row * kLeftStride, right.at(0, column),
                                              right.depth, sums + row * sums_stride + column,
                                              sums_stride, accumulate);
      }
    });
  }
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
