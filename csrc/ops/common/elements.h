// PyTorch's dtypes as the kernels' element types.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/element.h"

namespace softnpu {

inline bool is_narrow_float(at::ScalarType dtype) {
  return dtype == at::kHalf || dtype == at::kBFloat16;
}

inline kernels::Element element_of(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kHalf:
      return kernels::Element::kFloat16;
    case at::kBFloat16:
      return kernels::Element::kBFloat16;
    case at::kFloat:
      return kernels::Element::kFloat32;
    case at::kChar:
    case at::kByte:
    case at::kBool:
      return kernels::Element::kInt8;
    default:
      TORCH_INTERNAL_ASSERT(false, "no kernel takes ", tensor.scalar_type());
  }
}

}  // namespace softnpu
