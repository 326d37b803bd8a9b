// Checks the arguments of collectives as HCCL does. Source: Ascend/pytorch,
// torch_npu/csrc/distributed/{ProcessGroupHCCL,HCCLUtils}.cpp.
#pragma once

#include <map>
#include <string>
#include <variant>

#include "distributed/communicator.h"

namespace softnpu {

using HcclConfig = std::map<std::string, std::variant<std::int64_t, std::string>>;

void check_config(const HcclConfig& config);

// Returns the tensor after checking that it is contiguous. Upstream requires that of the arguments
// that it hands to HCCL without copying them.
at::Tensor contiguous(const at::Tensor& tensor);

// Checks the tensors and the reduction, and returns the first tensor, if there is one.
at::Tensor check_transfer(const Transfer& transfer);

const char* name_of(c10d::ReduceOp::RedOpType reduction);

}  // namespace softnpu
