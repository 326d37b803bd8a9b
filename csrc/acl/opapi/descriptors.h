// Converts aclTensor and aclScalar handles to PyTorch's types.
#pragma once

#include <ATen/core/Tensor.h>

#include "aclnn/aclnn_base.h"
#include "ops/framework/operand.h"

namespace softnpu::acl {

// Returns a device tensor that does not own its memory. A C program has not registered the device
// with PyTorch, so call operators only on the tensor's host alias, never on the tensor itself.
Operand tensor_of(const aclTensor* handle, std::string_view operation, const char* name);
at::Scalar scalar_of(const aclScalar* handle, const char* name);

}  // namespace softnpu::acl
