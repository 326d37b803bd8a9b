// aclTensor and aclScalar, as PyTorch's types.
#pragma once

#include <ATen/core/Tensor.h>

#include "aclnn/aclnn_base.h"
#include "ops/framework/operand.h"

namespace softnpu::acl {

// A device tensor that owns nothing. PyTorch's device may not be installed, so it must not reach
// the dispatcher: only its host alias may.
Operand tensor_of(const aclTensor* handle, std::string_view operation, const char* name);
at::Scalar scalar_of(const aclScalar* handle, const char* name);

}  // namespace softnpu::acl
