// A CPU without instructions for int8 is as fast with floats. Float32 holds every whole number up
// to 2^24, so the float kernels multiply int8 exactly, a stretch of the sum at a time, and the
// stretches are added up as integers.

#include "kernels/simd/elements.h"
#include "kernels/simd/entry_points.h"
#include "kernels/simd/stream_quads.h"

namespace softnpu::kernels::SOFTNPU_ISA {
namespace {

using Byte = std::int8_t;

// A weight is at most 2^7 in magnitude, so a stretch is exact while the magnitudes in the left row
// sum to at most this.
constexpr float kExactMagnitudes = 0x1p17F;
constexpr Index kStretchUnit = 256;
static_assert(kBlockDepth * 128 <= kExactMagnitudes && kStretchUnit * 128 <= kExactMagnitudes);

// `totals` is float scratch memory that is used to hold int32 values.
void add_exactly(FloatRows sums, Index columns, FloatRows totals, bool first) {
  for (Index row = 0; row < sums.count; ++row) {
    for (Index column = 0; column < columns; column += kLanes) {
      const auto part = bits_as<Words>(__builtin_convertvector(load(sums[row] + column), Ints));
      store(totals[row] + column,
            bits_as<Vec>(first ? part : part + bits_as<Words>(load(totals[row] + column))));
    }
  }
}

void write_rows(const QuantMatmul& product, Index first_row, Range columns, FloatRows totals) {
  const auto* bias = reinterpret_cast<const float*>(product.bias);
  const float* scales = product.column_scales;
  const float* addend = product.addend;
  with_elements(scales != nullptr ? product.out_element : Element::kFloat32, nullptr,
                [&]<typename T>(T* /*type*/) {
                  for (Index row = 0; row < totals.count; ++row) {
                    T* out = element_of<T>(product.out, 0, first_row + row, 0);
                    const float row_scale =
                        product.row_scales != nullptr ? product.row_scales[first_row + row] : 1;
                    for (Index offset = 0; offset < columns.size; offset += kLanes) {
                      const Index at = columns.begin + offset;
                      const Index count = columns.size - offset;
                      auto total = bits_as<Words>(load(totals[row] + offset, count));
                      if (bias != nullptr) total += bits_as<Words>(load(bias + at, count));
                      auto value = bits_as<Vec>(total);
                      if (scales != nullptr)
                        value = __builtin_convertvector(bits_as<Ints>(total), Vec) *
                                load(scales + at, count) * row_scale;
                      if (addend != nullptr) value += load(addend + at, count);
                      store(out + at, value, count);
                    }
                  }
                });
}

// Real activations are mostly small, so one stretch usually covers the whole sum.
Index exact_stretch(FloatRows left, Index begin, Index depth) {
  Index end = depth;
  for (Index row = 0; row < left.count; ++row) {
    Vec magnitudes{};
    for (Index step = begin; step < end; step += kStretchUnit) {
      for (Index at = step; at < min(step + kStretchUnit, end); at += kLanes) {
        magnitudes += larger(load(left[row] + at), -load(left[row] + at));
      }
      if (sum_lanes(magnitudes) > kExactMagnitudes) end = step;
    }
  }
  return end - begin;
}

void multiply_thin(const QuantMatmul& product, Range columns) {
  const Index stride = round_up(product.k, kLanes);
  const Index sums_stride = round_up(columns.size, kLanes);
  const Scratch scratch(product.m * (stride + 2 * sums_stride));
  const FloatRows left{scratch.get(), product.m, stride};
  const FloatRows sums{left[product.m], product.m, sums_stride};
  const FloatRows totals{sums[product.m], product.m, sums_stride};
  widen_rows(operand<Byte>(product.left, 0, 0, 0), product.k, left);
  for (Index step = 0, depth = 0; step < product.k; step += depth) {
    depth = exact_stretch(left, step, product.k);
    stream_product<Byte>(left, product.right, 0, {step, depth}, columns, sums);
    add_exactly(sums, columns.size, totals, step == 0);
  }
  write_rows(product, 0, columns, totals);
}

void multiply_block(const QuantMatmul& product, Range rows, Range columns) {
  const Index stride = round_up(columns.size, kPanelWidth);
  const Scratch packed(Panels::floats(kBlockDepth, columns.size));
  const Scratch strip(kStripRows * kStripStride);
  const Scratch scratch((kStripRows + rows.size) * stride);
  const FloatRows totals{scratch.get(), rows.size, stride};
  for (Index step = 0; step < product.k; step += kBlockDepth) {
    const Panels right{packed.get(), min(kBlockDepth, product.k - step)};
    pack_right<Byte>(product.right, 0, step, columns, right);
    for (Index row = 0; row < rows.size; row += kStripRows) {
      const FloatRows sums{totals[rows.size], min(kStripRows, rows.size - row), stride};
      pack_rows(operand<Byte>(product.left, 0, rows.begin + row, step), sums.count, right.depth,
                strip.get(), kStripStride);
      multiply_packed<kStripStride>(strip.get(), sums.count, right, columns.size, sums.data, stride,
                                    false);
      add_exactly(sums, columns.size, {totals[row], sums.count, stride}, step == 0);
    }
  }
  write_rows(product, rows.begin, columns, totals);
}

void multiply_quads(const QuantMatmul& product, Range rows, Range columns) {
  const Index stride = round_up(product.k, 64) / 4;
  const Index sums_stride = round_up(columns.size, kQuadBytes) + kLanes;
  const Scratch scratch(rows.size * (stride + sums_stride));
  const FloatRows left{scratch.get(), rows.size, stride};
  const FloatRows sums{left[rows.size], rows.size, sums_stride};
  for (Index row = 0; row < rows.size; ++row) {
    std::memset(left[row + 1] - 16, 0, 64);
    std::memcpy(left[row], element_of<Byte>(product.left, 0, rows.begin + row, 0),
                static_cast<std::size_t>(product.k));
  }
  stream_quads(left, product.right, product.k, columns, sums);
  for (Index row = 0; kWeightBias != 0 && row < rows.size; ++row) {
    Words parts{};
    for (Index step = 0; step < stride; step += kLanes)
      parts = add_quad_products(parts, load_quads(left[row] + step), biased(Words{}));
    std::uint32_t excess = 0;
    for (int lane = 0; lane < kLanes; ++lane) excess += parts[lane];
    for (Index column = 0; column < columns.size; column += kLanes)
      store_quads(sums[row] + column, load_quads(sums[row] + column) - excess);
  }
  write_rows(product, rows.begin, columns, sums);
}

void multiply_in_integers(const QuantMatmul& product, int threads) {
  const Index row_parts = divide_up(product.m, kMostQuadRows);
  const Index parts =
      thin_parts(divide_up(min(product.m, kMostQuadRows), 2), product.n, row_parts, threads);
  parallel_for(row_parts * parts, threads, [&](Index item) {
    multiply_quads(product, piece(product.m, 1, row_parts, item % row_parts),
                   piece(product.n, kColumnUnit, parts, item / row_parts));
  });
}

void finish_given_sums(const QuantMatmul& product) {
  auto* sums = reinterpret_cast<float*>(const_cast<std::int32_t*>(product.sums));
  parallel_for(product.m, threads_for(product.m * product.n), [&](Index row) {
    write_rows(product, row, {0, product.n}, {sums + row * product.n, 1, product.n});
  });
}

}  // namespace

void quant_matmul(const QuantMatmul& product) {
  const int threads = threads_for(product.m * product.n * product.k);
  if (product.sums != nullptr) return finish_given_sums(product);
  if (has_int8_instructions()) return multiply_in_integers(product, threads);
  if (product.m > kThinRows) {
    return for_each_block(1, product.m, product.n, threads,
                          [&](Index /*batch*/, Range rows, Range columns) {
                            multiply_block(product, rows, columns);
                          });
  }
  const Index parts = thin_parts(product.m, product.n, 1, threads);
  parallel_for(parts, threads, [&](Index part) {
    multiply_thin(product, piece(product.n, kColumnUnit, parts, part));
  });
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
