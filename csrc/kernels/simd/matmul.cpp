// Each output element is summed by one thread, in an order that depends on the shapes alone.

#include "kernels/parallel.h"
#include "kernels/simd/entry_points.h"
#include "kernels/simd/pairs.h"
#include "kernels/simd/products.h"
#include "kernels/simd/quantized_weights.h"

namespace softnpu::kernels::SOFTNPU_ISA {
namespace {

Matrices transposed(Matrices matrices) {
  return {matrices.data, matrices.batch_stride, matrices.column_stride, matrices.row_stride};
}

Matmul transposed(const Matmul& product) {
  Matmul result = product;
  result.m = product.n;
  result.n = product.m;
  result.left = transposed(product.right);
  result.right = transposed(product.left);
  result.addend = transposed(product.addend);
  result.out = transposed(product.out);
  return result;
}

// Scales finished sums, adds the addend and rounds them into the output.
template <typename T>
void write_rows(const Matmul& product, Index batch, Index first_row, Range columns,
                FloatRows sums) {
  const Index out_stride = product.out.column_stride;
  const Index addend_stride = product.addend.column_stride;
  const float alpha = product.alpha;
  const float beta = product.beta;
  const bool adds = product.addend.data != nullptr;
  for (Index row = 0; row < sums.count; ++row) {
    T* out = element_of<T>(product.out, batch, first_row + row, columns.begin);
    float* wide_out = element_of<float>(product.out, batch, first_row + row, columns.begin);
    const auto addend = [&]<typename Addend>(Addend /*type*/, Index column, Index count) {
      return load(
          element_of<Addend>(product.addend, batch, first_row + row, columns.begin + column), count,
          addend_stride);
    };
    for (Index column = 0; column < columns.size; column += kLanes) {
      const Index count = columns.size - column;
      Vec value = alpha * load(sums[row] + column);
      if (adds)
        value += beta * (product.addend_is_float32 ? addend(float{}, column, count)
                                                   : addend(T{}, column, count));
      if (product.out_is_float32) {
        store(wide_out + column * out_stride, value, count, out_stride);
      } else {
        store(out + column * out_stride, value, count, out_stride);
      }
    }
  }
}

void stream_dequantized(const Matmul& product, FloatRows left, Range columns, FloatRows sums) {
  with_quantized_weights(product, 0, columns.begin, [&](const auto& weights) {
    if (weights.rules.offsets != nullptr) {
      stream_quantized<true>(left, weights, product.k, columns.size, sums);
    } else {
      stream_quantized<false>(left, weights, product.k, columns.size, sums);
    }
  });
}

void pack_dequantized(const Matmul& product, Index step, Range columns, Panels panels) {
  with_quantized_weights(product, step, columns.begin,
                         [&](const auto& weights) { pack_panels(weights, columns.size, panels); });
}

template <typename T>
void multiply_thin(const Matmul& product, int threads) {
  const Index stride = round_up(product.k, kLanes);
  const Index parts = thin_parts(product.m, product.n, product.batches, threads);
  parallel_for(product.batches * parts, threads, [&](Index item) {
    const Index batch = item / parts;
    const Range columns = piece(product.n, kColumnUnit, parts, item % parts);
    const Index sums_stride = round_up(columns.size, kLanes);
    const Scratch scratch(product.m * (stride + sums_stride));
    const FloatRows left{scratch.get(), product.m, stride};
    const FloatRows sums{left[product.m], product.m, sums_stride};

    widen_rows(operand<T>(product.left, batch, 0, 0), product.k, left);
    if (product.dequantization != nullptr) {
      stream_dequantized(product, left, columns, sums);
    } else {
      stream_product<T>(left, product.right, batch, {0, product.k}, columns, sums);
    }
    write_rows<T>(product, batch, 0, columns, sums);
  });
}

// PyTorch's own kernel does this for plain operands.
bool multiplies_pairs(const Matmul& product) {
  return kMayHavePairs && product.element == Element::kBFloat16 && has_bfloat16_instructions() &&
         product.right.run_stride != 0 && product.right.row_stride == 1 &&
         product.left.column_stride == 1 && product.dequantization == nullptr;
}

template <typename T>
void multiply_block(const Matmul& product, Index batch, Range rows, Range columns) {
  const bool paired = multiplies_pairs(product);
  const Index block_depth = paired ? 2 * kBlockDepth : kBlockDepth;
  const Index sums_stride = round_up(columns.size, kPanelWidth);
  const bool one_pass = product.k <= block_depth;
  const Scratch packed(Panels::floats(kBlockDepth, columns.size));
  const Scratch strip(kStripRows * kStripStride);
  const Scratch block_sums((one_pass ? kStripRows : rows.size) * sums_stride);

  for (Index step = 0; step < product.k; step += block_depth) {
    const Index depth = min(block_depth, product.k - step);
    const Panels right{packed.get(), paired ? divide_up(depth, 2) : depth};
    if (paired) {
      pack_paired_panels(operand_in_runs<BFloat16>(product.right, batch, step, columns.begin),
                         columns.size, right);
    } else if (product.dequantization != nullptr) {
      pack_dequantized(product, step, columns, right);
    } else {
      pack_right<T>(product.right, batch, step, columns, right);
    }
    for (Index row = 0; row < rows.size; row += kStripRows) {
      const FloatRows sums{block_sums.get() + (one_pass ? 0 : row * sums_stride),
                           min(kStripRows, rows.size - row), sums_stride};
      if (paired) {
        pack_paired_rows(operand<BFloat16>(product.left, batch, rows.begin + row, step), sums.count,
                         depth, strip.get(), kStripStride);
        multiply_packed<kStripStride, add_pair_products>(
            strip.get(), sums.count, right, columns.size, sums.data, sums.stride, step > 0);
      } else {
        pack_rows(operand<T>(product.left, batch, rows.begin + row, step), sums.count, depth,
                  strip.get(), kStripStride);
        multiply_packed<kStripStride>(strip.get(), sums.count, right, columns.size, sums.data,
                                      sums.stride, step > 0);
      }
      if (step + depth == product.k) write_rows<T>(product, batch, rows.begin + row, columns, sums);
    }
  }
}

template <typename T>
void multiply_blocked(const Matmul& product, int threads) {
  for_each_block(product.batches, product.m, product.n, threads,
                 [&](Index batch, Range rows, Range columns) {
                   multiply_block<T>(product, batch, rows, columns);
                 });
}

template <typename T>
void multiply(const Matmul& product) {
  const int threads = threads_for(product.batches * product.m * product.n * product.k);
  if (product.right.run_stride != 0 || product.dequantization != nullptr) {
    (product.m <= kThinRows ? multiply_thin<T> : multiply_blocked<T>)(product, threads);
  } else if (min(product.m, product.n) <= kThinRows) {
    multiply_thin<T>(product.m <= product.n ? product : transposed(product), threads);
  } else {
    multiply_blocked<T>(product.out.column_stride == 1 ? product : transposed(product), threads);
  }
}

}  // namespace

void matmul(const Matmul& product) {
  if (product.element == Element::kFloat16) {
    multiply<Float16>(product);
  } else {
    multiply<BFloat16>(product);
  }
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
