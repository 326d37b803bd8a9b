// Convolution and pooling.

#include "ops/aten/shapes/common.h"

namespace softnpu::shapes {
namespace {

// Each list has an entry for each spatial axis, or one entry for all of them.
struct Geometry {
  DimVector stride;
  DimVector padding;
  DimVector dilation = {1};
  bool transposed = false;
  DimVector output_padding = {0};
  std::int64_t groups = 1;
};

std::int64_t output_size(const Geometry& geometry, std::size_t axis, std::int64_t input,
                         std::int64_t kernel) {
  const auto along_axis = [&](const DimVector& values) {
    TORCH_CHECK(values.size() == 1 || axis < values.size(),
                "Too few values for a convolution: ", at::IntArrayRef(values));
    return values[values.size() == 1 ? 0 : axis];
  };
  const std::int64_t stride = along_axis(geometry.stride);
  const std::int64_t padding = along_axis(geometry.padding);
  const std::int64_t dilation = along_axis(geometry.dilation);
  TORCH_CHECK(stride > 0 && padding >= 0 && dilation > 0,
              "A convolution's stride and dilation must be positive, and its padding not negative");
  const std::int64_t reach = dilation * (kernel - 1) + 1;
  if (geometry.transposed) {
    return (input - 1) * stride - 2 * padding + reach + along_axis(geometry.output_padding);
  }
  TORCH_CHECK(input + 2 * padding >= reach, "Kernel size can't be greater than actual input size");
  return (input + 2 * padding - reach) / stride + 1;
}

at::MemoryFormat memory_format_for(const Tensor& input, const Tensor& weight) {
  const at::MemoryFormat format = input.suggest_memory_format();
  return format != at::MemoryFormat::Contiguous ? format : weight.suggest_memory_format();
}

Shapes convolved(const Tensor& input, const Tensor& weight, const Tensor& bias,
                 const Geometry& geometry) {
  const std::int64_t spatial = weight.dim() - 2;
  const std::int64_t channel_axis = input.dim() - spatial - 1;
  TORCH_CHECK(spatial > 0 && (channel_axis == 0 || channel_axis == 1) && geometry.groups > 0 &&
                  weight.size(0) % geometry.groups == 0,
              "Cannot convolve an input of shape ", input.sizes(), " with a weight of shape ",
              weight.sizes(), " in ", geometry.groups, " groups");
  const std::int64_t grouped = weight.size(1) * geometry.groups;
  const std::int64_t in_channels = geometry.transposed ? weight.size(0) : grouped;
  const std::int64_t out_channels = geometry.transposed ? grouped : weight.size(0);
  TORCH_CHECK(input.size(channel_axis) == in_channels, "Expected input ", input.sizes(),
              " to have ", in_channels, " channels");
  TORCH_CHECK(!bias.defined() || bias.sizes().equals({out_channels}), "Expected bias to have ",
              out_channels, " elements, but it has shape ", bias.sizes());
  check_same_dtype(input, weight);
  check_same_dtype(input, bias);

  DimVector sizes(input.sizes().slice(0, channel_axis));
  sizes.push_back(in_channels == 0 ? 0 : out_channels);
  for (std::int64_t axis = 0; axis < spatial; ++axis) {
    sizes.push_back(
        output_size(geometry, axis, input.size(channel_axis + 1 + axis), weight.size(2 + axis)));
  }
  return {Shape::contiguous(sizes, input.scalar_type(), memory_format_for(input, weight))};
}

Shapes convolution(const Tensor& input, const Tensor& weight, const Tensor& bias,
                   const DimVector& stride, const DimVector& padding, const DimVector& dilation,
                   bool transposed, const DimVector& output_padding, std::int64_t groups) {
  return convolved(input, weight, bias,
                   {stride, padding, dilation, transposed, output_padding, groups});
}

Shapes slow_conv(const Tensor& input, const Tensor& weight, const IValue& /*kernel_size*/,
                 const Tensor& bias, const DimVector& stride, const DimVector& padding) {
  return convolved(input, weight, bias, {stride, padding});
}

Shapes slow_conv_dilated(const Tensor& input, const Tensor& weight, const IValue& /*kernel_size*/,
                         const Tensor& bias, const DimVector& stride, const DimVector& padding,
                         const DimVector& dilation) {
  return convolved(input, weight, bias, {stride, padding, dilation});
}

Shapes slow_conv_transpose(const Tensor& input, const Tensor& weight, const IValue& /*kernel_size*/,
                           const Tensor& bias, const DimVector& stride, const DimVector& padding,
                           const DimVector& output_padding, const DimVector& dilation) {
  return convolved(input, weight, bias, {stride, padding, dilation, true, output_padding});
}

Shapes gradients(const Tensor& grad, const Tensor& input, const Tensor& weight, OutputMask wanted) {
  const at::MemoryFormat format = memory_format_for(input, weight);
  return {only_if(wanted[0], Shape::contiguous(input.sizes(), input.scalar_type(), format)),
          only_if(wanted[1], Shape::contiguous(weight.sizes(), weight.scalar_type(), format)),
          only_if(wanted[2], Shape::contiguous({grad.size(1)}, grad.scalar_type()))};
}

Shapes convolution_backward(const Tensor& grad, const Tensor& input, const Tensor& weight,
                            const IValue& /*bias_sizes*/, const IValue& /*stride*/,
                            const IValue& /*padding*/, const IValue& /*dilation*/,
                            const IValue& /*transposed*/, const IValue& /*output_padding*/,
                            const IValue& /*groups*/, OutputMask wanted) {
  return gradients(grad, input, weight, wanted);
}

Shapes slow_conv_backward(const Tensor& grad, const Tensor& input, const Tensor& weight,
                          const IValue& /*kernel_size*/, const IValue& /*stride*/,
                          const IValue& /*padding*/, OutputMask wanted) {
  return gradients(grad, input, weight, wanted);
}

template <std::int64_t kSpatial>
Shapes adaptive_pool(const Tensor& self, const DimVector& output_sizes) {
  TORCH_CHECK(std::ssize(output_sizes) == kSpatial &&
                  (self.dim() == kSpatial + 1 || self.dim() == kSpatial + 2),
              "Cannot pool a tensor of shape ", self.sizes(), " to ",
              at::IntArrayRef(output_sizes));
  DimVector sizes(self.sizes().slice(0, self.dim() - kSpatial));
  sizes.append(output_sizes.begin(), output_sizes.end());
  return {in_memory_format_of(self, sizes)};
}

Shapes input_gradient(const Tensor& /*grad*/, const Tensor& self) {
  return {in_memory_format_of(self, self.sizes())};
}

const ShapeFunction kConvolutionShapes[] = {
    {{"convolution"}, convolution},
    {{"_slow_conv2d_forward", "slow_conv3d_forward"}, slow_conv},
    {{"slow_conv_dilated2d", "slow_conv_dilated3d"}, slow_conv_dilated},
    {{"slow_conv_transpose3d"}, slow_conv_transpose},
    {{"convolution_backward"}, convolution_backward},
    {{"_slow_conv2d_backward.output_mask"}, slow_conv_backward},
    {{"adaptive_avg_pool2d", "_adaptive_avg_pool2d"}, adaptive_pool<2>},
    {{"adaptive_avg_pool3d", "_adaptive_avg_pool3d"}, adaptive_pool<3>},
    {{"_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward",
      "adaptive_avg_pool3d_backward.grad_input", "fractional_max_pool3d_backward",
      "max_pool3d_with_indices_backward", "reflection_pad2d_backward", "replication_pad2d_backward",
      "replication_pad3d_backward"},
     input_gradient},
};

}  // namespace
}  // namespace softnpu::shapes
