// PyTorch's quantized tensors. As on the chip, one can be made, asked for its parameters and turned
// back into integers or floats, and nothing else. Source: the section `quant` of Ascend/op-plugin,
// op_plugin/config/op_plugin_functions.yaml.

#include <ATen/ops/_make_per_channel_quantized_tensor.h>
#include <ATen/ops/_make_per_tensor_quantized_tensor.h>
#include <ATen/ops/q_per_channel_axis_native.h>
#include <ATen/ops/q_per_channel_scales_native.h>
#include <ATen/ops/q_per_channel_zero_points_native.h>
#include <ATen/ops/q_scale_native.h>
#include <ATen/ops/q_zero_point_native.h>
#include <ATen/ops/qscheme_native.h>
#include <ATen/ops/quantize_per_channel.h>
#include <ATen/ops/quantize_per_tensor.h>
#include <ATen/quantized/QTensorImpl.h>
#include <torch/library.h>

#include "backend/launch.h"
#include "backend/tensors.h"

namespace softnpu {
namespace {

using at::Tensor;

Tensor empty_integers(const Tensor& self, at::ScalarType dtype) {
  TORCH_CHECK(self.scalar_type() == at::kFloat, "Quantize only works on Float Tensor, got ",
              self.scalar_type());
  TORCH_CHECK(dtype == at::kQInt8 || dtype == at::kQUInt8 || dtype == at::kQInt32,
              "dtype must be qint8, quint8 or qint32, but is ", dtype);
  return self.new_empty(self.sizes(), c10::toUnderlying(dtype));
}

// A quantized tensor on the storage of these contiguous integers.
Tensor with_quantizer(const Tensor& integers, at::QuantizerPtr quantizer) {
  const caffe2::TypeMeta dtype = c10::scalarTypeToTypeMeta(quantizer->scalar_type());
  Tensor tensor = at::detail::make_tensor<at::QTensorImpl>(
      c10::Storage(integers.storage()), c10::DispatchKeySet(c10::DispatchKey::QuantizedPrivateUse1),
      dtype, std::move(quantizer));
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(integers.sizes());
  return tensor;
}

Tensor integers_in(const Tensor& quantized) {
  return tensor_over(quantized.storage(), quantized.sizes(),
                     c10::toUnderlying(quantized.scalar_type()));
}

Tensor quantize_tensor(const Tensor& self, double scale, std::int64_t zero_point,
                       at::ScalarType dtype) {
  const Tensor integers = empty_integers(self, dtype);
  Launch launch("aten::quantize_per_tensor", self);
  launch.run(
      [out = launch.writes(integers), values = launch.reads(self), scale, zero_point, dtype] {
        out.copy_(at::quantize_per_tensor(values, scale, zero_point, dtype).int_repr());
      });
  return with_quantizer(integers, at::make_per_tensor_affine_quantizer(scale, zero_point, dtype));
}

Tensor quantize_channels(const Tensor& self, const Tensor& scales, const Tensor& zero_points,
                         std::int64_t axis, at::ScalarType dtype) {
  TORCH_CHECK(axis >= 0 && axis < self.dim(), "axis ", axis, " is out of range for ", self.sizes());
  TORCH_CHECK(scales.sizes().equals({self.size(axis)}) && zero_points.sizes() == scales.sizes(),
              "scales and zero_points must be vectors of length ", self.size(axis),
              ", but have shapes ", scales.sizes(), " and ", zero_points.sizes());
  const Tensor integers = empty_integers(self, dtype);
  const Tensor own_scales = scales.to(self.device(), at::kDouble);
  const Tensor own_zero_points = zero_points.to(self.device(), at::kLong);
  Launch launch("aten::quantize_per_channel", self);
  launch.run([out = launch.writes(integers), values = launch.reads(self),
              steps = launch.reads(own_scales), zeros = launch.reads(own_zero_points), axis,
              dtype] {
    out.copy_(at::quantize_per_channel(values, steps, zeros, axis, dtype).int_repr());
  });
  return with_quantizer(integers, c10::make_intrusive<at::PerChannelAffineQuantizer>(
                                      dtype, own_scales, own_zero_points, axis));
}

Tensor copy_integers(const Tensor& self) {
  return integers_in(self).clone();
}

Tensor dequantize_affine(const Tensor& self) {
  const Tensor integers = integers_in(self);
  Tensor floats = integers.new_empty(self.sizes(), at::kFloat);
  Launch launch("aten::dequantize", integers);
  const Tensor out = launch.writes(floats);
  const Tensor values = launch.reads(integers);
  if (self.qscheme() == at::kPerTensorAffine) {
    launch.run([out, values, scale = self.q_scale(), zero_point = self.q_zero_point()] {
      out.copy_(at::_make_per_tensor_quantized_tensor(values, scale, zero_point).dequantize());
    });
  } else {
    launch.run([out, values, scales = launch.reads(self.q_per_channel_scales()),
                zero_points = launch.reads(self.q_per_channel_zero_points()),
                axis = self.q_per_channel_axis()] {
      out.copy_(
          at::_make_per_channel_quantized_tensor(values, scales, zero_points, axis).dequantize());
    });
  }
  return floats;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("quantize_per_tensor", &quantize_tensor);
  library.impl("quantize_per_channel", &quantize_channels);
}

TORCH_LIBRARY_IMPL(aten, QuantizedPrivateUse1, library) {
  library.impl("int_repr", &copy_integers);
  library.impl("dequantize.self", &dequantize_affine);

  // These touch no memory, so PyTorch's own serve any device.
  library.impl("qscheme", &at::native::qscheme_quant);
  library.impl("q_scale", &at::native::q_scale_quant);
  library.impl("q_zero_point", &at::native::q_zero_point_quant);
  library.impl("q_per_channel_axis", &at::native::q_per_channel_axis);
  library.impl("q_per_channel_scales", &at::native::q_per_channel_scales);
  library.impl("q_per_channel_zero_points", &at::native::q_per_channel_zero_points);
}

}  // namespace softnpu
