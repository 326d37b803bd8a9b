// Products of up to kMostQuadRows int8 rows with a large int8 matrix, which is read once as it
// lies. The sums wrap in 32 bits, and include kWeightBias.
#pragma once

#include "kernels/simd/products.h"
#include "kernels/simd/quads.h"

namespace softnpu::kernels::SOFTNPU_ISA {

inline constexpr Index kMostQuadRows = 32;
inline constexpr Index kInt8Run = kRun<std::int8_t>;

// Here a FloatRows holds other 32-bit values: four int8 values each, or an int32 sum.

// As dot_tile, for columns that are contiguous.
template <int kRows, int kColumns>
void dot_quad_tile(FloatRows left, Operand<std::int8_t> right, Index depth, Index gap,
                   FloatRows sums) {
  Words tile[kLanes > kRows * kColumns ? kLanes : round_up(kRows * kColumns, kLanes)] = {};
  const Index ahead = depth >= 512 ? 512 : 1024 / depth * right.column_stride;
  const auto add_step = [&](Index step, Index count) __attribute__((always_inline)) {
    Words weights[kColumns];
#pragma GCC unroll 8
    for (int column = 0; column < kColumns; ++column) {
      __builtin_prefetch(right.at(step, column * gap) + ahead);
      weights[column] = biased(load_quads(right.at(step, column * gap), count));
    }
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const auto values = bits_as<Words>(in_register(load(left[row] + step / 4)));
#pragma GCC unroll 8
      for (int column = 0; column < kColumns; ++column) {
        Words& cell = tile[row * kColumns + column];
        cell = add_quad_products(cell, values, weights[column]);
      }
    }
  };
  Index step = 0;
  for (; step + kQuadBytes <= depth; step += kQuadBytes) add_step(step, kQuadBytes);
  if (step < depth) add_step(step, depth - step);

#pragma GCC unroll 4
  for (int first = 0; first < kRows * kColumns; first += kLanes) {
    Words cells[kLanes];
#pragma GCC unroll 16
    for (int cell = 0; cell < kLanes; ++cell) cells[cell] = tile[first + cell];
    const auto totals = bits_as<Vec>(sum_each(cells));
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes; ++lane) {
      if (const int cell = first + lane; cell < kRows * kColumns)
        sums[cell / kColumns][cell % kColumns * gap] = totals[lane];
    }
  }
}

inline void dot_quad_columns(FloatRows left, Operand<std::int8_t> right, Index depth, Index columns,
                             FloatRows sums) {
  constexpr int kMostRows = kRegisters / 8;
  right.row_stride = 1;
  const auto sweep = [&]<int kColumns, int kRowsAtOnce>(Index first, Index gap) {
    for (Index column = first; column < first + gap; ++column) {
      for (Index row = 0; row < left.count; row += kRowsAtOnce) {
        with_count<kRowsAtOnce>(left.count - row, [&](auto rows) {
          dot_quad_tile<rows, kColumns>({left[row], rows, left.stride}, right.from(0, column),
                                        depth, gap, {sums[row] + column, rows, sums.stride});
        });
      }
    }
  };
  const Index width = left.count == 1 ? 8 : 4;
  if (left.count == 1) {
    sweep.template operator()<8, 1>(0, columns / width);
  } else {
    sweep.template operator()<4, kMostRows>(0, columns / width);
  }
  sweep.template operator()<1, 1>(columns / width * width, columns % width);
}

// The runs lie along the sum, and a run's columns follow each other. So the columns are swept once
// for each few runs, and each column keeps a partial sum for each quad of a run.
inline void dot_quad_runs(FloatRows left, OperandInRuns<std::int8_t> right, Index depth,
                          Index columns, FloatRows sums) {
  constexpr Index kQuadsInRun = kInt8Run / 4;
  const Index width = round_up(1024 / left.count, kColumnUnit);
  const Scratch scratch(left.count * (width * kQuadsInRun + kStreams * 2 * kQuadsInRun));
  const FloatRows partial{scratch.get(), left.count, width * kQuadsInRun};
  // Each run of the left rows twice, since a vector may hold two columns.
  const FloatRows doubled{partial[left.count], left.count, kStreams * 2 * kQuadsInRun};
  for (Index first = 0; first < columns; first += width) {
    const Index count = min(width, columns - first);
    std::memset(partial.data, 0,
                sizeof(float) * static_cast<std::size_t>(left.count * partial.stride));
    for (Index step = 0; step < depth; step += kStreams * kInt8Run) {
      const Index used = min(kStreams, divide_up(depth - step, kInt8Run));
      const std::int8_t* sources[kStreams];
      for (Index stream = 0; stream < kStreams; ++stream) {
        sources[stream] = right.at(step + min(stream, used - 1) * kInt8Run, first);
        for (Index copy = 0; copy < 2 * left.count; ++copy) {
          float* target = doubled[copy / 2] + (2 * stream + copy % 2) * kQuadsInRun;
          std::memset(target, 0, kInt8Run);
          if (stream < used)
            std::memcpy(target, left[copy / 2] + step / 4 + stream * kQuadsInRun, kInt8Run);
        }
      }
      // NZ pads the columns to a multiple of 16, so whole vectors can be read.
      for (Index quad = 0; quad < count * kQuadsInRun; quad += kLanes) {
        Words weights[kStreams];
#pragma GCC unroll 8
        for (int stream = 0; stream < kStreams; ++stream) {
          __builtin_prefetch(sources[stream] + 4 * quad + 512);
          weights[stream] = biased(load_quads(sources[stream] + 4 * quad));
        }
        for (Index row = 0; row < left.count; ++row) {
          const float* values = doubled[row] + quad % kQuadsInRun;
          Words sum = load_quads(partial[row] + quad);
#pragma GCC unroll 8
          for (int stream = 0; stream < kStreams; ++stream)
            sum = add_quad_products(sum, load_quads(values + 2 * kQuadsInRun * stream),
                                    weights[stream]);
          store_quads(partial[row] + quad, sum);
        }
      }
    }
    for (Index row = 0; row < left.count; ++row) {
      for (Index column = 0; column < count; ++column) {
        std::uint32_t total = 0;
        for (Index quad = 0; quad < kQuadsInRun; ++quad)
          total += bits_as<std::uint32_t>(partial[row][column * kQuadsInRun + quad]);
        sums[row][first + column] = bits_as<float>(total);
      }
    }
  }
}

inline Words load_columns(Operand<std::int8_t> right, Index step, Index column, Index count) {
  __builtin_prefetch(right.at(step + 16, column), 0, 2);
  return load_quads(right.at(step, column), count);
}

// A vector may be two runs long.
inline Words load_columns(OperandInRuns<std::int8_t> right, Index step, Index column, Index count) {
  const std::int8_t* first = right.at(step, column);
  __builtin_prefetch(first + 1024);
#if defined(SOFTNPU_ISA_avx512)
  const std::int8_t* second = count > kInt8Run ? first + right.run_stride : first;
  __builtin_prefetch(second + 1024);
  const auto half = [](const void* run) {
    return _mm256_loadu_si256(static_cast<const __m256i*>(run));
  };
  return bits_as<Words>(_mm512_inserti64x4(_mm512_castsi256_si512(half(first)), half(second), 1));
#else
  return load_quads(first, max(count, kQuadBytes));
#endif
}

// Adds some steps of the sum for kQuadBytes columns. The sums are in the order of rows_to_quads.
template <typename Source>
[[gnu::always_inline]] inline void add_quad_rows(FloatRows left, Source right, Range steps,
                                                 Range columns, FloatRows sums) {
  constexpr int kQuads = kRegisters / 16;
  const Index end = steps.begin + steps.size;
  for (Index step = steps.begin; step < end; step += 4 * kQuads) {
    Words weights[4 * kQuads];
    // Past the end, the left rows are zeros.
#pragma GCC unroll 8
    for (int offset = 0; offset < 4 * kQuads; ++offset)
      weights[offset] =
          biased(load_columns(right, min(step + offset, end - 1), columns.begin, columns.size));
#pragma GCC unroll 2
    for (int quad = 0; quad < kQuads; ++quad) rows_to_quads(weights + 4 * quad);
    for (Index row = 0; row < left.count; ++row) {
      Words values[kQuads];
#pragma GCC unroll 2
      for (int quad = 0; quad < kQuads; ++quad)
        values[quad] = Words{} + bits_as<std::uint32_t>(left[row][step / 4 + quad]);
#pragma GCC unroll 4
      for (int vector = 0; vector < 4; ++vector) {
        float* cell = sums[row] + columns.begin + Index{vector} * kLanes;
        Words sum = load_quads(cell);
#pragma GCC unroll 2
        for (int quad = 0; quad < kQuads; ++quad)
          sum = add_quad_products(sum, values[quad], weights[4 * quad + vector]);
        store_quads(cell, sum);
      }
    }
  }
}

// For a matrix whose rows, or runs, lie along the columns. `sums` has room for whole vectors.
template <typename Source>
void sweep_quad_rows(FloatRows left, Source right, Index depth, Index steps_at_once, Index columns,
                     FloatRows sums) {
  right.column_stride = 1;
  std::memset(sums.data, 0, sizeof(float) * static_cast<std::size_t>(sums.count * sums.stride));
  for (Index step = 0; step < depth; step += steps_at_once) {
    const Range steps{step, min(steps_at_once, depth - step)};
    Index column = 0;
    for (; column + kQuadBytes <= columns; column += kQuadBytes)
      add_quad_rows(left, right, steps, {column, kQuadBytes}, sums);
    if (column < columns) add_quad_rows(left, right, steps, {column, columns - column}, sums);
  }
  for (Index row = 0; row < sums.count; ++row) {
    for (Index column = 0; column < columns; column += kQuadBytes) {
      float shuffled[kQuadBytes];
      std::memcpy(shuffled, sums[row] + column, sizeof shuffled);
      for (Index at = 0; at < kQuadBytes; at += 4) {
        std::memcpy(sums[row] + column + at, shuffled + at % 16 / 4 * kLanes + at / 16 * 4,
                    4 * sizeof(float));
      }
    }
  }
}

// sums = left * (right + kWeightBias). The left rows are padded with zeros to whole vectors and
// runs.
inline void stream_quads(FloatRows left, const Matrices& right, Index depth, Range columns,
                         FloatRows sums) {
  const auto plain = operand<std::int8_t>(right, 0, 0, columns.begin);
  const auto runs = operand_in_runs<std::int8_t>(right, 0, 0, columns.begin);
  if (right.run_stride == 0 && right.row_stride == 1) {
    dot_quad_columns(left, plain, depth, columns.size, sums);
  } else if (right.run_stride == 0) {
    sweep_quad_rows(left, plain, depth, 8, columns.size, sums);
  } else if (right.column_stride == 1) {
    sweep_quad_rows(left, runs, depth, depth, columns.size, sums);
  } else {
    dot_quad_runs(left, runs, depth, columns.size, sums);
  }
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
