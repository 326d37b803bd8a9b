// Instructions that combine the lanes along an axis. Narrow floats are summed in float32 and round
// once, and the order of a sum depends on the shape alone.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/lanes.h"
#include "triton/arithmetic.h"
#include "triton/operations.h"

namespace softnpu::triton {
namespace {

// float32 holds the sum of this many products of int8 values exactly.
constexpr Index kExactDepth = 1024;

void multiply_int8(const Step& step, Index batch, kernels::TileProduct product, std::int32_t* out) {
  const Index depth = product.k;
  const Index count = product.m * product.n;
  const Conversion to_float{Dtype::kInt8, Dtype::kFloat32};
  convert(to_float, step.operand(0).lanes<std::int32_t>() + batch * product.m * depth,
          step.scratch(0), product.m * depth);
  convert(to_float, step.operand(1).lanes<std::int32_t>() + batch * depth * product.n,
          step.scratch(1), depth * product.n);
  std::copy_n(step.operand(2).lanes<std::int32_t>() + batch * count, count, out);
  product.out = step.scratch<float>(2);
  for (Index start = 0; start < depth; start += kExactDepth) {
    product.k = std::min(kExactDepth, depth - start);
    product.left = step.scratch<float>(0) + start;
    product.right = step.scratch<float>(1) + start * product.n;
    kernels::multiply_tiles(product);
    for (Index lane = 0; lane < count; ++lane) {
      const auto sum = static_cast<std::int32_t>(product.out[lane]);
      out[lane] = static_cast<std::int32_t>(std::int64_t{out[lane]} + sum);
    }
  }
}

// An order in which NaN comes after every number, as in PyTorch.
template <typename Lane>
bool sorts_before(Lane left, Lane right) {
  return left < right || (std::isnan(right) && !std::isnan(left));
}

}  // namespace

void run_dot(const Step& step) {
  Tile& result = step.result();
  Tile& addend = step.operand(2);
  const std::vector<Index>& shape = result.shape();
  const Index k = step.operand(0).shape().back();
  kernels::TileProduct product{
      .m = shape[shape.size() - 2], .n = shape.back(), .k = k, .left_stride = k};
  const Index count = product.m * product.n;
  const bool adds_zeros = addend.is_uniform() && addend.first_integer() == 0;
  std::byte* out = result.overwrite();
  for (Index batch = 0; batch < result.count() / count; ++batch) {
    if (!is_float(result.dtype())) {
      multiply_int8(step, batch, product, reinterpret_cast<std::int32_t*>(out) + batch * count);
      continue;
    }
    product.left = step.operand(0).lanes<float>() + batch * product.m * k;
    product.right = step.operand(1).lanes<float>() + batch * k * product.n;
    product.addend = adds_zeros ? nullptr : addend.lanes<float>() + batch * count;
    product.out = reinterpret_cast<float*>(out) + batch * count;
    kernels::multiply_tiles(product);
  }
  fit_to(result.dtype(), out, result.count());
}

void run_reduce(const Step& step) {
  Tile& source = step.operand(0);
  const Dtype dtype = source.dtype();
  const auto [outer, length, inner] = around_axis(source, step.attribute(0));
  const Index row_bytes = inner * lane_bytes(dtype);
  std::byte* out = step.result().overwrite();
  std::byte* folded = step.scratch(0);
  for (Index block = 0; block < outer; ++block) {
    // Folds the upper half of the rows onto the lower until one is left.
    const std::byte* rows = source.lanes() + block * length * row_bytes;
    for (Index left = length; left > 1; left -= left / 2, rows = folded) {
      const Index pairs = left / 2;
      combine(step.instruction.combine, dtype, rows, rows + (left - pairs) * row_bytes, folded,
              pairs * inner);
      if (left % 2 == 1)
        std::memmove(folded + pairs * row_bytes, rows + pairs * row_bytes, row_bytes);
    }
    std::memcpy(out + block * row_bytes, rows, row_bytes);
  }
  fit_to(dtype, out, outer * inner);
}

void run_scan(const Step& step) {
  Tile& source = step.operand(0);
  const Dtype dtype = source.dtype();
  const auto [outer, length, inner] = around_axis(source, step.attribute(0));
  const Index row_bytes = inner * lane_bytes(dtype);
  const bool reversed = step.attribute(1) != 0;
  const Index next = reversed ? -row_bytes : row_bytes;
  const std::byte* rows = source.lanes();
  std::byte* out = step.result().overwrite();
  for (Index block = 0; block < outer; ++block) {
    Index at = (block * length + (reversed ? length - 1 : 0)) * row_bytes;
    std::memcpy(out + at, rows + at, row_bytes);
    for (Index row = 1; row < length; ++row, at += next)
      combine(step.instruction.combine, dtype, out + at, rows + at + next, out + at + next, inner);
  }
  fit_to(dtype, out, source.count());
}

void run_arg_reduce(const Step& step) {
  Tile& source = step.operand(0);
  const AroundAxis sizes = around_axis(source, step.attribute(0));
  const bool wants_most = step.instruction.combine == Op::kMaximum;
  auto* out = step.result().overwrite<std::int32_t>();
  with_lane_type(source.dtype(), [&]<typename Lane>(Lane) {
    for (Index lane = 0; lane < sizes.outer * sizes.inner; ++lane) {
      const Lane* values = source.lanes<Lane>() + lane / sizes.inner * sizes.length * sizes.inner +
                           lane % sizes.inner;
      Lane best = values[0];
      out[lane] = 0;
      for (std::int32_t at = 1; at < sizes.length; ++at) {
        const Lane value = values[at * sizes.inner];
        // As in tl.max, a number wins over a NaN.
        if ((wants_most ? value > best : value < best) ||
            (std::isnan(best) && !std::isnan(value))) {
          best = value;
          out[lane] = at;
        }
      }
    }
  });
}

void run_histogram(const Step& step) {
  Tile& source = step.operand(0);
  const auto* mask = step.operand(1).lanes<std::int32_t>();
  const Index bins = step.result().count();
  auto* counts = step.result().overwrite<std::int32_t>();
  std::fill_n(counts, bins, 0);
  with_lane_bits(source.dtype(), [&]<typename Lane>(Lane) {
    const Lane* values = source.lanes<Lane>();
    for (Index lane = 0; lane < source.count(); ++lane) {
      if (mask[lane] != 0 && values[lane] >= 0 && values[lane] < bins) ++counts[values[lane]];
    }
  });
}

void run_sort(const Step& step) {
  Tile& source = step.operand(0);
  const Index length = source.shape().back();
  with_lane_type(source.dtype(), [&]<typename Lane>(Lane) {
    Lane* out = step.result().overwrite<Lane>();
    std::copy_n(source.lanes<Lane>(), source.count(), out);
    for (Lane* row = out; row < out + source.count(); row += length) {
      std::sort(row, row + length, sorts_before<Lane>);
      if (step.attribute(0) != 0) std::reverse(row, row + length);
    }
  });
}

}  // namespace softnpu::triton
