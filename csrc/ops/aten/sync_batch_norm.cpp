// The parts of SyncBatchNorm, which PyTorch has only for CUDA. Statistics are at least float32,
// except that the chip merges the float16 ones of a float16 input into float16.

#include <ATen/TensorOperators.h>
#include <ATen/ops/var_mean.h>
#include <torch/library.h>

#include <numeric>

#include "ops/aten/write_out.h"
#include "ops/common/optional_tensor.h"

namespace softnpu {
namespace {

using at::Tensor;

Tensor widened(const Tensor& tensor) {
  return tensor.to(c10::promoteTypes(tensor.scalar_type(), at::kFloat));
}

at::ScalarType statistics_dtype(const Tensor& input, const Tensor& mean) {
  if (input.scalar_type() == at::kHalf && mean.scalar_type() == at::kHalf) return at::kHalf;
  return c10::promoteTypes(mean.scalar_type(), at::kFloat);
}

at::DimVector all_axes_but_channels(const Tensor& input) {
  TORCH_CHECK(input.dim() >= 2, "Batch norm needs at least 2 dimensions, but got ", input.sizes());
  at::DimVector axes(input.dim() - 1);
  std::iota(axes.begin() + 1, axes.end(), 2);
  return axes;
}

Tensor along_channels(const Tensor& vector, const Tensor& input) {
  at::DimVector sizes(all_axes_but_channels(input).size(), 1);
  sizes[0] = input.size(1);
  return widened(vector).reshape(sizes);
}

std::tuple<Tensor, Tensor> statistics(const Tensor& input, double epsilon) {
  const auto [variance, mean] = at::var_mean(widened(input), all_axes_but_channels(input), 0);
  return {mean, (variance + epsilon).rsqrt()};
}

Tensor normalise(const Tensor& input, const OptionalTensor& weight, const OptionalTensor& bias,
                 const Tensor& mean, const Tensor& invstd, double /*already_in_invstd*/) {
  Tensor out = (input - along_channels(mean, input)) * along_channels(invstd, input);
  if (is_given(weight)) out *= along_channels(*weight, input);
  if (is_given(bias)) out += along_channels(*bias, input);
  return out.to(input.scalar_type());
}

Tensor& normalise_into(const Tensor& input, const OptionalTensor& weight,
                       const OptionalTensor& bias, const Tensor& mean, const Tensor& invstd,
                       double epsilon, Tensor& out) {
  return write_out(out, normalise(input, weight, bias, mean, invstd, epsilon));
}

// `means` and `invstds` have a row for each rank.
std::tuple<Tensor, Tensor> merge_statistics(const Tensor& input, const Tensor& means,
                                            const Tensor& invstds,
                                            const OptionalTensor& running_mean,
                                            const OptionalTensor& running_variance, double momentum,
                                            double epsilon, const Tensor& counts) {
  const Tensor shares = widened(counts).reshape({means.size(0), 1});
  const Tensor total = shares.sum();
  const Tensor mean = (means * shares).sum(0) / total;
  const Tensor spreads = widened(invstds).pow(-2) - epsilon + (means - mean).square();
  const Tensor squares = (spreads * shares).masked_fill_(shares == 0, 0).sum(0);
  const auto update = [&](const OptionalTensor& running, const Tensor& value) {
    if (is_given(running)) running->copy_(widened(*running) * (1 - momentum) + value * momentum);
  };
  update(running_mean, mean);
  update(running_variance, squares / (total - 1));
  const at::ScalarType dtype = statistics_dtype(input, means);
  return {mean.to(dtype), (squares / total + epsilon).rsqrt().to(dtype)};
}

std::tuple<Tensor, Tensor> merge_equal_statistics(const Tensor& input, const Tensor& means,
                                                  const Tensor& invstds,
                                                  const OptionalTensor& running_mean,
                                                  const OptionalTensor& running_variance,
                                                  double momentum, double epsilon,
                                                  std::int64_t count) {
  return merge_statistics(input, means, invstds, running_mean, running_variance, momentum, epsilon,
                          widened(means).new_full(means.size(0), count));
}

std::tuple<Tensor, Tensor, Tensor, Tensor> reduce_gradients(
    const Tensor& grad, const Tensor& input, const Tensor& mean, const Tensor& invstd,
    const OptionalTensor& weight, bool for_input, bool for_weight, bool for_bias) {
  const at::DimVector axes = all_axes_but_channels(input);
  const Tensor sum = widened(grad).sum(axes);
  const Tensor centred_sum = (grad * (input - along_channels(mean, input))).sum(axes);
  const at::ScalarType dtype = (is_given(weight) ? *weight : sum).scalar_type();
  return {for_input ? sum : Tensor(), for_input ? centred_sum : Tensor(),
          for_weight ? (centred_sum * invstd).to(dtype) : Tensor(),
          for_bias ? sum.to(dtype, /*non_blocking=*/false, /*copy=*/true) : Tensor()};
}

Tensor input_gradient(const Tensor& grad, const Tensor& input, const Tensor& mean,
                      const Tensor& invstd, const OptionalTensor& weight, const Tensor& sum,
                      const Tensor& centred_sum, const Tensor& counts) {
  const auto spread = [&](const Tensor& vector) { return along_channels(vector, input); };
  const Tensor total = counts.sum();
  const Tensor slope = spread(centred_sum * invstd.square() / total);
  return ((grad - spread(sum / total) - (input - spread(mean)) * slope) *
          spread(is_given(weight) ? invstd * *weight : invstd))
      .to(input.scalar_type());
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("batch_norm_stats", &statistics);
  library.impl("batch_norm_elemt", &normalise);
  library.impl("batch_norm_elemt.out", &normalise_into);
  library.impl("batch_norm_gather_stats", &merge_equal_statistics);
  library.impl("batch_norm_gather_stats_with_counts", &merge_statistics);
  library.impl("batch_norm_backward_reduce", &reduce_gradients);
  library.impl("batch_norm_backward_elemt", &input_gradient);
}

}  // namespace softnpu
