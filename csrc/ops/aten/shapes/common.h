// What the shape functions of ATen operators share.
//
// PyTorch's structured operators bring their own shape functions, and most others have a Meta
// kernel. This folder covers those that have neither, those whose Meta kernel disagrees with the
// CPU's, and those that models call often, since a Meta kernel in Python is slow.
#pragma once

#include <ATen/ExpandUtils.h>
#include <ATen/WrapDimUtils.h>
#include <ATen/core/Tensor.h>

#include <array>

#include "backend/bridge/shape_function.h"

namespace softnpu::shapes {

using at::DimVector;
using at::Tensor;
using c10::IValue;

// Which of its three gradients a backward operator is asked for.
using OutputMask = std::array<bool, 3>;

inline Shape contiguous_like(const Tensor& tensor) {
  return Shape::contiguous(tensor.sizes(), tensor.scalar_type());
}

// Channels-last if the tensor is, and contiguous otherwise.
inline Shape in_memory_format_of(const Tensor& tensor, at::IntArrayRef sizes) {
  return Shape::contiguous(sizes, tensor.scalar_type(), tensor.suggest_memory_format());
}

inline std::optional<Shape> only_if(bool wanted, Shape shape) {
  return wanted ? std::optional(std::move(shape)) : std::nullopt;
}

// Integers become the default dtype, as they do in torch.sin.
inline at::ScalarType float_dtype_for(const Tensor& tensor) {
  const bool integral = at::isIntegralType(tensor.scalar_type(), /*includeBool=*/true);
  return integral ? c10::get_default_dtype_as_scalartype() : tensor.scalar_type();
}

inline void check_same_dtype(const Tensor& first, const Tensor& second) {
  TORCH_CHECK(!second.defined() || first.scalar_type() == second.scalar_type(),
              "expected scalar type ", first.scalar_type(), " but found ", second.scalar_type());
}

inline void check_index_dtype(const Tensor& index) {
  TORCH_CHECK(index.scalar_type() == at::kLong || index.scalar_type() == at::kInt,
              "Expected dtype int32 or int64 for index, but got ", index.scalar_type());
}

// The result has the sizes and dtype of the first argument, or the second.
inline Shapes like_first(const Tensor& first) {
  return {Shape::like(first)};
}

inline Shapes contiguous_like_first(const Tensor& first) {
  return {contiguous_like(first)};
}

inline Shapes contiguous_like_second(const IValue& /*first*/, const Tensor& second) {
  return {contiguous_like(second)};
}

}  // namespace softnpu::shapes
