// Matrix products that accumulate in float32 and round once.
#pragma once

#include "kernels/element.h"

namespace softnpu::kernels {

// A batch of matrices. Strides count elements; 0 repeats.
struct Matrices {
  void* data = nullptr;
  Index batch_stride = 0;
  Index row_stride = 0;
  Index column_stride = 0;
  // If not 0, the axis with the unit stride is cut into runs of 32 bytes, this far apart, and
  // is padded with zeros to a whole run. Only a product's right operand may be stored so.
  Index run_stride = 0;
};

template <typename T>
inline constexpr Index kRun = 32 / sizeof(T);

// How a right operand of int8 or int4 becomes floats: (weight + offset) * scale. Each group of rows
// has a row of scales, and of offsets if there are any.
struct Dequantization {
  bool is_int4 = false;  // Two to a byte along the unit stride, the lower first; not in runs.
  Index group_size = 0;  // A multiple of 32, or all the rows.
  const float* scales = nullptr;
  const float* offsets = nullptr;
  Index group_stride = 0;  // From one group's scales or offsets to the next one's.
  // Whether each of the two steps rounds, as on the chip. With up to kThinRows rows they never do:
  // that would take longer than reading the weights.
  bool rounds_to_element = true;
};

// out = alpha * left * right + beta * addend, for left m x k and right k x n; no size is 0.
// `left` and `right` each need one unit stride. `addend` may be absent, or be `out` itself; `out`
// overlaps nothing else.
struct Matmul {
  Element element = Element::kFloat16;  // Float16 or bfloat16, for all four.
  Index batches = 1;
  Index m = 0;
  Index n = 0;
  Index k = 0;
  Matrices left;
  Matrices right;
  Matrices addend;
  Matrices out;
  float alpha = 1;
  float beta = 1;
  bool addend_is_float32 = false;
  bool out_is_float32 = false;
  const Dequantization* dequantization = nullptr;  // If given, there is one batch.
};

// With m or n up to this, the large operand is streamed once instead of being packed.
inline constexpr Index kThinRows = 8;

// The result does not depend on the number of threads.
void matmul(const Matmul& product);

// out = (left * right + bias) * column_scales * row_scales + addend, for int8 operands. The sum is
// exact in 32 bits. Rows of `left` and `out` are contiguous; each vector may be absent.
struct QuantMatmul {
  Index m = 0;
  Index n = 0;
  Index k = 0;
  Matrices left;
  Matrices right;
  const std::int32_t* sums = nullptr;  // If given: left * right, contiguous, in place of the two.
  const std::int32_t* bias = nullptr;
  const float* column_scales = nullptr;  // If absent, `out` gets the sums, as int32.
  const float* row_scales = nullptr;
  const float* addend = nullptr;
  Matrices out;
  Element out_element = Element::kFloat16;
};

void quant_matmul(const QuantMatmul& product);

}  // namespace softnpu::kernels
