// Each output element is summed by one thread, in an order that depends on the shapes alone.

#include "kernels/parallel.h"
#include "kernels/simd/entry_points.h"
#include "kernels/simd/pairs.h"
#include "kernels/simd/stream_rows.h"
#include "kernels/simd/stream_runs.h"
#include "kernels/simd/tile.h"

namespace softnpu::kernels::SOFTNPU_ISA {
namespace {

// A packed block of the right operand (256 KiB) stays in L2 and a tile's left rows in L1.
constexpr Index kBlockDepth = 256;
constexpr Index kBlockColumns = 256;
constexpr Index kBlockRows = 576;
constexpr Index kStripRows = 48;  // A multiple of both kTileRows and kLanes.
constexpr Index kStripStride = kBlockDepth + kLanes;
constexpr Index kColumnUnit = 32;  // A multiple of both kPanelWidth and kRun.
// A thin product's float32 sums (16 KiB) stay in L1.
constexpr Index kThinSums = 4096;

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

// Scales finished sums, adds the addend and rounds them into the output.
template <typename T>
void write_rows(const Matmul& product, Index batch, Index first_row, Range columns,
                FloatRows sums) {
  const Index out_stride = product.out.column_stride;
  const Index addend_stride = product.addend.column_stride;
  const float alpha = product.alpha;
  const float beta = product.beta;
  for (Index row = 0; row < sums.count; ++row) {
    T* out = element_of<T>(product.out, batch, first_row + row, columns.begin);
    const T* addend = product.addend.data != nullptr
                          ? element_of<T>(product.addend, batch, first_row + row, columns.begin)
                          : nullptr;
    for (Index column = 0; column < columns.size; column += kLanes) {
      const Index count = columns.size - column;
      Vec value = alpha * load(sums[row] + column);
      if (addend != nullptr)
        value += beta * load(addend + column * addend_stride, count, addend_stride);
      store(out + column * out_stride, value, count, out_stride);
    }
  }
}

// At least `fewest` parts, and more if that shares `other_items` times as many among the threads.
Index balanced_parts(Index fewest, Index most, Index other_items, int threads) {
  const Index parts = other_items >= 4 * Index{threads} || other_items % threads == 0
                          ? fewest
                          : round_up(fewest, threads);
  return min(parts, most);
}

template <typename T>
void multiply_thin(const Matmul& product, int threads) {
  const Index stride = round_up(product.k, kLanes);
  const Index parts =
      balanced_parts(divide_up(product.n, kThinSums / product.m / kColumnUnit * kColumnUnit),
                     divide_up(product.n, kColumnUnit), product.batches, threads);
  parallel_for(product.batches * parts, threads, [&](Index item) {
    const Index batch = item / parts;
    const Range columns = piece(product.n, kColumnUnit, parts, item % parts);
    const Index sums_stride = round_up(columns.size, kLanes);
    const Scratch scratch(product.m * (stride + sums_stride));
    const FloatRows left{scratch.get(), product.m, stride};
    const FloatRows sums{left[product.m], product.m, sums_stride};

    const Operand<T> source = operand<T>(product.left, batch, 0, 0);
    for (Index row = 0; row < product.m; ++row) {
      for (Index step = 0; step < product.k; step += kLanes) {
        store(left[row] + step, load(source.at(row, step), product.k - step, source.column_stride));
      }
    }
    std::memset(sums.data, 0, sizeof(float) * static_cast<std::size_t>(sums.count * sums.stride));
    const Operand<T> right = operand<T>(product.right, batch, 0, columns.begin);
    if (product.right.run_stride != 0) {
      multiply_runs(left, operand_in_runs<T>(product.right, batch, 0, columns.begin), product.k,
                    columns.size, sums);
    } else if (right.row_stride == 1) {
      dot_columns(left, right, product.k, columns.size, sums);
    } else {
      add_scaled_rows(left, right, product.k, columns.size, sums);
    }
    write_rows<T>(product, batch, 0, columns, sums);
  });
}

// PyTorch's own kernel does this for plain operands.
bool multiplies_pairs(const Matmul& product) {
  return kMayHavePairs && product.element == Element::kBFloat16 && has_bfloat16_instructions() &&
         product.right.run_stride != 0 && product.right.row_stride == 1 &&
         product.left.column_stride == 1;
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
    } else if (product.right.run_stride != 0) {
      pack_panels(operand_in_runs<T>(product.right, batch, step, columns.begin), columns.size,
                  right);
    } else {
      pack_panels(operand<T>(product.right, batch, step, columns.begin), columns.size, right);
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
  Index row_parts = divide_up(product.m, kBlockRows);
  Index column_parts = divide_up(product.n, kBlockColumns);
  // Each cut makes another thread pack the other operand again, so cut the longer side.
  if (product.m / row_parts > 2 * product.n / column_parts) {
    row_parts = balanced_parts(row_parts, divide_up(product.m, kTileRows),
                               product.batches * column_parts, threads);
  } else {
    column_parts = balanced_parts(column_parts, divide_up(product.n, kColumnUnit),
                                  product.batches * row_parts, threads);
  }
  parallel_for(product.batches * row_parts * column_parts, threads, [&](Index item) {
    multiply_block<T>(product, item / (row_parts * column_parts),
                      piece(product.m, kTileRows, row_parts, item % row_parts),
                      piece(product.n, kColumnUnit, column_parts, item / row_parts % column_parts));
  });
}

template <typename T>
void multiply(const Matmul& product) {
  const int threads = threads_for(product.batches * product.m * product.n * product.k);
  if (product.right.run_stride != 0) {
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
