// Operators that work element by element, and random ones that sample for each element.

#include <ATen/native/TypeProperties.h>

#include "ops/aten/shapes/common.h"

namespace softnpu::shapes {
namespace {

// The axes keep the order that they have in the first operand of the full size.
Shape broadcast(std::initializer_list<IValue> operands, at::ScalarType dtype) {
  DimVector sizes;
  for (const IValue& operand : operands) {
    if (operand.isTensor()) sizes = at::infer_size_dimvector(sizes, operand.toTensor().sizes());
  }
  for (const IValue& operand : operands) {
    if (!operand.isTensor() || !operand.toTensor().sizes().equals(sizes)) continue;
    if (operand.toTensor().is_non_overlapping_and_dense()) {
      return Shape::like(operand.toTensor(), dtype);
    }
  }
  return Shape::contiguous(sizes, dtype);
}

// Each operand is a tensor or a number.
at::ScalarType promoted_dtype(const IValue& left, const IValue& right) {
  at::native::ResultTypeState state;
  for (const IValue* operand : {&left, &right}) {
    state = operand->isTensor() ? at::native::update_result_type_state(operand->toTensor(), state)
                                : at::native::update_result_type_state(operand->toScalar(), state);
  }
  return at::native::result_type(state);
}

Shapes binary(const IValue& left, const IValue& right) {
  return {broadcast({left, right}, promoted_dtype(left, right))};
}

Shapes binary_in_place(const Tensor& self, const IValue& other) {
  const Shape result = broadcast({self, other}, promoted_dtype(self, other));
  TORCH_CHECK(self.sizes().equals(result.sizes), "output with shape ", self.sizes(),
              " doesn't match the broadcast shape ", at::IntArrayRef(result.sizes));
  TORCH_CHECK(at::canCast(result.dtype, self.scalar_type()), "result type ", result.dtype,
              " can't be cast to the desired output type ", self.scalar_type());
  return {};
}

Shapes predicate(const Tensor& self) {
  return {Shape::like(self, at::kBool)};
}

Shapes binary_predicate(const Tensor& self, const Tensor& other) {
  return {broadcast({self, other}, at::kBool)};
}

Shapes to_float(const Tensor& self) {
  return {Shape::like(self, float_dtype_for(self))};
}

Shapes abs(const Tensor& self) {
  return {Shape::like(self, c10::toRealValueType(self.scalar_type()))};
}

Shapes angle(const Tensor& self) {
  return {Shape::like(self, c10::toRealValueType(float_dtype_for(self)))};
}

Shapes frexp(const Tensor& self) {
  return {Shape::like(self), Shape::like(self, at::kInt)};
}

Shapes to_complex(const Tensor& first, const Tensor& second) {
  check_same_dtype(first, second);
  return {broadcast({first, second}, c10::toComplexType(first.scalar_type()))};
}

Shapes where(const Tensor& condition, const Tensor& self, const Tensor& other) {
  TORCH_CHECK(condition.scalar_type() == at::kBool || condition.scalar_type() == at::kByte,
              "where expected condition to be a boolean tensor, but got a tensor with dtype ",
              condition.scalar_type());
  return {broadcast({condition, self, other}, promoted_dtype(self, other))};
}

Shapes prelu_backward(const Tensor& grad, const Tensor& self, const Tensor& weight) {
  return {broadcast({self, weight, grad}, self.scalar_type()),
          broadcast({self, weight, grad}, weight.scalar_type())};
}

Shapes log_sigmoid_forward(const Tensor& self) {
  return {contiguous_like(self), contiguous_like(self)};
}

Shapes fake_quantize(const Tensor& self) {
  return {Shape::like(self), Shape::like(self, at::kBool)};
}

Shapes fake_quantize_backward(const Tensor& /*grad*/, const Tensor& self, const Tensor& scale,
                              const Tensor& zero_point) {
  return {Shape::like(self), contiguous_like(scale), contiguous_like(zero_point)};
}

Shapes normal_with_means(const Tensor& mean, const IValue& deviation) {
  return {Shape::contiguous(broadcast({mean, deviation}, mean.scalar_type()).sizes,
                            mean.scalar_type())};
}

Shapes fill(const Tensor& /*self*/, const Tensor& value) {
  TORCH_CHECK(value.dim() == 0, "fill_ only supports 0-dimension value tensor but got tensor with ",
              value.dim(), " dimensions.");
  return {};
}

Shapes masked_fill(const Tensor& self, const Tensor& mask, const IValue& value) {
  TORCH_CHECK(mask.scalar_type() == at::kBool,
              "masked_fill_ only supports boolean masks, but got mask with dtype ",
              mask.scalar_type());
  TORCH_CHECK(at::is_expandable_to(mask.sizes(), self.sizes()), "A mask of shape ", mask.sizes(),
              " cannot be broadcast to a tensor of shape ", self.sizes());
  return value.isTensor() ? fill(self, value.toTensor()) : Shapes();
}

const ShapeFunction kPointwiseShapes[] = {
    {{"relu", "hardtanh", "hardswish", "conj_physical", "nan_to_num", "bernoulli", "poisson",
      "_standard_gamma", "_standard_gamma_grad", "_sample_dirichlet", "_dirichlet_grad",
      "rrelu_with_noise", "_fake_quantize_learnable_per_tensor_affine",
      "_fake_quantize_learnable_per_channel_affine"},
     like_first},
    {{"__lshift__.Scalar", "__lshift__.Tensor", "__rshift__.Scalar", "__rshift__.Tensor",
      "floor_divide", "rsub.Tensor", "remainder.Scalar_Tensor", "_add_relu.Tensor",
      "_add_relu.Scalar", "hardtanh_backward", "hardswish_backward", "mish_backward",
      "log_sigmoid_backward", "_prelu_kernel", "binomial"},
     binary},
    {{"__ilshift__.Tensor", "__irshift__.Tensor", "floor_divide_.Tensor", "_add_relu_.Tensor"},
     binary_in_place},
    {{"isnan", "logical_not"}, predicate},
    {{"logical_and", "logical_or", "logical_xor"}, binary_predicate},
    {{"logit", "mvlgamma", "native_dropout_backward"}, to_float},
    {{"abs"}, abs},
    {{"angle"}, angle},
    {{"frexp.Tensor"}, frexp},
    {{"complex", "polar"}, to_complex},
    {{"where.self"}, where},
    {{"_prelu_kernel_backward"}, prelu_backward},
    {{"log_sigmoid_forward"}, log_sigmoid_forward},
    {{"fake_quantize_per_tensor_affine_cachemask", "fake_quantize_per_channel_affine_cachemask",
      "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams"},
     fake_quantize},
    {{"_fake_quantize_learnable_per_tensor_affine_backward",
      "_fake_quantize_learnable_per_channel_affine_backward"},
     fake_quantize_backward},
    {{"normal.Tensor_float", "normal.Tensor_Tensor"}, normal_with_means},
    {{"normal.float_Tensor"}, contiguous_like_second},
    {{"fill_.Tensor"}, fill},
    {{"masked_fill_.Scalar", "masked_fill_.Tensor"}, masked_fill},
};

}  // namespace
}  // namespace softnpu::shapes
