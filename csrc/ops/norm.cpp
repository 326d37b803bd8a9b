#include "ops/norm.h"

#include "ops/rows.h"

namespace softnpu {

Sizes rstd_sizes(const Operand& input, const Operand& gamma) {
  input.expect_dtype(kFloats).expect_rank(1, 8);
  gamma.expect_dtype(kFloats)
      .documented_for({input.scalar_type(), at::kFloat})
      .expect_rank(1, input.dim());
  Sizes sizes(input.sym_sizes());
  // Leading axes of size 1 in gamma span nothing.
  std::int64_t spanned = gamma.dim();
  while (spanned > 1 && gamma.sym_size(-spanned) == 1) --spanned;
  gamma.expect(gamma.sym_sizes()
                   .slice(gamma.dim() - spanned)
                   .equals(input.sym_sizes().slice(input.dim() - spanned)),
               "have the last sizes of ", input.argument_name(), ", ", input.sym_sizes());
  std::fill(sizes.end() - spanned, sizes.end(), 1);
  return sizes;
}

void RmsNorm::run() const {
  const std::int64_t columns = gamma.numel();
  if (columns == 0) return void(rstd.fill_(std::numeric_limits<float>::quiet_NaN()));
  const at::Tensor rows = as_matrix(input, columns);
  const at::Tensor added = as_matrix(addend, columns);
  const at::Tensor weights = gamma.contiguous();
  const auto written = [&](const at::Tensor& output) {
    return kernels::Rows{output.defined() ? output.data_ptr() : nullptr, {0, 0, columns}};
  };
  kernels::rms_norm({.space = space_of(rows),
                     .input = rows_of(rows),
                     .addend = rows_of(added),
                     .sum = written(sum),
                     .gamma = weights.data_ptr(),
                     .gamma_element = element_of(weights),
                     .gamma_offset = gamma_offset,
                     .epsilon = static_cast<float>(epsilon),
                     .out = written(out),
                     .rstd = rstd.data_ptr<float>()});
}

}  // namespace softnpu
