// What HCCL takes. Source: Ascend/pytorch, torch_npu/csrc/distributed/ProcessGroupHCCL.cpp and
// HCCLUtils.cpp.
#pragma once

#include <map>
#include <string>
#include <variant>

#include "distributed/communicator.h"

namespace softnpu {

using HcclConfig = std::map<std::string, std::variant<std::int64_t, std::string>>;

void check_config(const HcclConfig& config);

// For the arguments that upstream does not copy first.
at::Tensor contiguous(const at::Tensor& tensor);

// Checks the tensors and the reduction, and gives the first tensor; undefined if there is none.
at::Tensor check_transfer(const Transfer& transfer);

const char* name_of(c10d::ReduceOp::RedOpType reduction);

}  // namespace softnpu
