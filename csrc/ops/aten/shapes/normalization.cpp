// Normalisation layers. Their parameters may be float32 beside a 16-bit input, and the statistics
// and the parameters' gradients then are float32 too.

#include "ops/aten/shapes/common.h"

namespace softnpu::shapes {
namespace {

at::ScalarType parameter_dtype(const Tensor& input, std::initializer_list<Tensor> parameters) {
  std::optional<at::ScalarType> dtype;
  for (const Tensor& parameter : parameters) {
    if (!parameter.defined()) continue;
    const at::ScalarType own = parameter.scalar_type();
    const bool beside_16_bits = own == at::kFloat && at::isReducedFloatingType(input.scalar_type());
    TORCH_CHECK((own == input.scalar_type() || beside_16_bits) && own == dtype.value_or(own),
                "A parameter of dtype ", own, " does not go with an input of dtype ",
                input.scalar_type(), " and the other parameters");
    dtype = own;
  }
  return dtype.value_or(input.scalar_type());
}

void check_sizes(std::initializer_list<Tensor> parameters, at::IntArrayRef sizes) {
  for (const Tensor& parameter : parameters) {
    TORCH_CHECK(!parameter.defined() || parameter.sizes() == sizes,
                "Expected a weight or bias of shape ", sizes, ", but got ", parameter.sizes());
  }
}

Shapes gradients(Shape input, const Shape& parameter, OutputMask wanted) {
  return {only_if(wanted[0], std::move(input)), only_if(wanted[1], parameter),
          only_if(wanted[2], parameter)};
}

Shapes layer_norm(const Tensor& input, const DimVector& normalized, const Tensor& weight,
                  const Tensor& bias) {
  const std::int64_t outer = input.dim() - std::ssize(normalized);
  TORCH_CHECK(!normalized.empty() && outer >= 0 && input.sizes().slice(outer).equals(normalized),
              "Given normalized_shape=", at::IntArrayRef(normalized),
              ", expected an input that ends in it, but got input of size ", input.sizes());
  check_sizes({weight, bias}, normalized);
  DimVector sizes(input.sizes().slice(0, outer));
  sizes.resize(input.dim(), 1);
  const Shape statistic = Shape::contiguous(sizes, parameter_dtype(input, {weight, bias}));
  return {contiguous_like(input), statistic, statistic};
}

Shapes layer_norm_backward(const Tensor& /*grad*/, const Tensor& input, const DimVector& normalized,
                           const Tensor& /*mean*/, const Tensor& /*rstd*/, const Tensor& weight,
                           const Tensor& bias, OutputMask wanted) {
  return gradients(contiguous_like(input),
                   Shape::contiguous(normalized, parameter_dtype(input, {weight, bias})), wanted);
}

Shapes group_norm(const Tensor& input, const Tensor& weight, const Tensor& bias,
                  std::int64_t batches, std::int64_t channels, const IValue& /*area*/,
                  std::int64_t groups) {
  TORCH_CHECK(groups > 0 && channels % groups == 0, "Cannot divide ", channels, " channels into ",
              groups, " groups");
  check_sizes({weight, bias}, channels);
  const Shape statistic =
      Shape::contiguous({batches, groups}, parameter_dtype(input, {weight, bias}));
  return {in_memory_format_of(input, input.sizes()), statistic, statistic};
}

Shapes group_norm_backward(const Tensor& /*grad*/, const Tensor& input, const Tensor& /*mean*/,
                           const Tensor& /*rstd*/, const Tensor& weight, const IValue& /*batches*/,
                           std::int64_t channels, const IValue& /*area*/, const IValue& /*groups*/,
                           OutputMask wanted) {
  return gradients(in_memory_format_of(input, input.sizes()),
                   Shape::contiguous({channels}, parameter_dtype(input, {weight})), wanted);
}

Shapes batch_norm(const Tensor& input, const Tensor& weight, const Tensor& bias,
                  const Tensor& running_mean, const Tensor& running_var, bool training) {
  const Shape statistic =
      Shape::contiguous({training ? input.size(1) : 0},
                        parameter_dtype(input, {weight, bias, running_mean, running_var}));
  return {in_memory_format_of(input, input.sizes()), statistic, statistic};
}

Shapes batch_norm_without_stats(const Tensor& input, const Tensor& weight, const Tensor& bias,
                                bool training) {
  return batch_norm(input, weight, bias, {}, {}, training);
}

// The fourth result is cuDNN's workspace.
Shapes batch_norm_with_update(const Tensor& input, const Tensor& weight, const Tensor& bias,
                              const Tensor& running_mean, const Tensor& running_var) {
  Shapes shapes = batch_norm(input, weight, bias, running_mean, running_var, /*training=*/true);
  shapes.push_back(Shape::contiguous({0}, at::kByte));
  return shapes;
}

Shapes batch_norm_update_stats(const Tensor& input, const Tensor& running_mean,
                               const Tensor& running_var) {
  const Shape statistic =
      Shape::contiguous({input.size(1)}, parameter_dtype(input, {running_mean, running_var}));
  return {statistic, statistic};
}

Shapes batch_norm_backward(const Tensor& /*grad*/, const Tensor& input, const Tensor& weight,
                           const IValue& /*running_mean*/, const IValue& /*running_var*/,
                           const IValue& /*saved_mean*/, const IValue& /*saved_invstd*/,
                           const IValue& /*training*/, const IValue& /*eps*/, OutputMask wanted) {
  return gradients(in_memory_format_of(input, input.sizes()),
                   Shape::contiguous({input.size(1)}, parameter_dtype(input, {weight})), wanted);
}

Shapes weight_norm(const Tensor& direction, const Tensor& magnitude) {
  const bool narrow = at::isReducedFloatingType(magnitude.scalar_type());
  return {contiguous_like(direction),
          Shape::like(magnitude, narrow ? at::kFloat : magnitude.scalar_type())};
}

Shapes weight_norm_backward(const Tensor& /*grad*/, const Tensor& direction,
                            const Tensor& magnitude) {
  return {contiguous_like(direction), contiguous_like(magnitude)};
}

const ShapeFunction kNormalizationShapes[] = {
    {{"native_layer_norm"}, layer_norm},
    {{"native_layer_norm_backward"}, layer_norm_backward},
    {{"native_group_norm"}, group_norm},
    {{"native_group_norm_backward"}, group_norm_backward},
    {{"native_batch_norm", "_native_batch_norm_legit"}, batch_norm},
    {{"_native_batch_norm_legit.no_stats"}, batch_norm_without_stats},
    {{"_batch_norm_with_update"}, batch_norm_with_update},
    {{"batch_norm_update_stats"}, batch_norm_update_stats},
    {{"native_batch_norm_backward", "batch_norm_backward"}, batch_norm_backward},
    {{"_weight_norm_interface"}, weight_norm},
    {{"_weight_norm_interface_backward"}, weight_norm_backward},
};

}  // namespace
}  // namespace softnpu::shapes
