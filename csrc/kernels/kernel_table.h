// The entry points of one instruction set's kernels.
#pragma once

#include "kernels/add.h"
#include "kernels/attention.h"
#include "kernels/bucketize.h"
#include "kernels/dropout.h"
#include "kernels/elementwise.h"
#include "kernels/lanes.h"
#include "kernels/matmul.h"
#include "kernels/rows.h"

// Each is declared once in the headers above, and defined under simd/ in each set's namespace.
#define SOFTNPU_FOR_EACH_KERNEL(apply)                                                          \
  apply(matmul) apply(attend) apply(attend_backward) apply(bucketize) apply(write_dropout_bits) \
      apply(add) apply(rms_norm) apply(swiglu) apply(gelu) apply(rotate) apply(quantize_rows)   \
          apply(quant_matmul) apply(widen_lanes) apply(narrow_lanes) apply(round_lanes)         \
              apply(combine_lanes) apply(exponentiate) apply(multiply_tiles)                    \
                  apply(combine_elements)

namespace softnpu::kernels {

struct KernelTable {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define SOFTNPU_ENTRY(name) decltype(&kernels::name) name;
  SOFTNPU_FOR_EACH_KERNEL(SOFTNPU_ENTRY)
#undef SOFTNPU_ENTRY
};

}  // namespace softnpu::kernels
