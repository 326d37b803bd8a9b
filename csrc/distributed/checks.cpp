#include "distributed/checks.h"

#include <algorithm>
#include <array>
#include <limits>

#include "backend/format/storage.h"
#include "backend/limits.h"
#include "ops/framework/operand.h"
#include "runtime/runtime.h"

namespace softnpu {
namespace {

using Reduction = c10d::ReduceOp::RedOpType;

bool is_among(at::ScalarType dtype, Dtypes dtypes) {
  return std::find(dtypes.begin(), dtypes.end(), dtype) != dtypes.end();
}

void check_reduction(const Transfer& transfer, at::ScalarType dtype) {
  const Reduction reduction = transfer.reduction.value();
  if (reduction == Reduction::BAND || reduction == Reduction::BOR || reduction == Reduction::BXOR) {
    refuse(ErrorCode::kCollectiveNotSupported, "Cannot use ReduceOp.", name_of(reduction),
           " with HCCL.");
  }
  const bool widened =
      transfer.collective != Collective::kReduceScatter && is_among(dtype, {at::kBool, at::kByte});
  const bool newer =
      current_chip().family >= Family::k950 && is_among(dtype, {at::kUInt64, at::kDouble});
  if (!widened && !newer && !is_among(dtype, kFloats) &&
      !is_among(dtype, {at::kChar, at::kShort, at::kInt, at::kLong})) {
    refuse(ErrorCode::kCollectiveNotSupported, "HCCL ", transfer.what, ": Unsupported data type ",
           name_of(dtype), ".");
  }
  TORCH_CHECK_NOT_IMPLEMENTED(!c10::isBarebonesUnsignedType(dtype) && !c10::isFloat8Type(dtype),
                              "softnpu does not implement reductions of ", name_of(dtype), ".");
}

}  // namespace

void check_config(const HcclConfig& config) {
  for (const char* key : {"group_name", "hccl_algo", "hccl_retry_enable", "hccl_retry_params"}) {
    if (config.contains(key) && !std::holds_alternative<std::string>(config.at(key)))
      throw Error(ErrorCode::kCollectiveBadType, "Value type of ", key, " should be string.");
  }
  for (const char* key : {"qos_traffic_class", "qos_service_level", "hccl_sdma_qos",
                          "hccl_op_expansion_mode", "hccl_exec_timeout", "hccl_buffer_size"}) {
    if (config.contains(key) && !std::holds_alternative<std::int64_t>(config.at(key)))
      throw Error(ErrorCode::kCollectiveBadType, "Value type of ", key, " should be int.");
  }
  constexpr std::int64_t kLongest = std::numeric_limits<std::int32_t>::max();
  if (const auto found = config.find("hccl_exec_timeout");
      found != config.end() && std::get<std::int64_t>(found->second) > kLongest) {
    throw Error(ErrorCode::kCollectiveBadType, "Value type of hccl_exec_timeout exceeds INT32_MAX(",
                kLongest, ").");
  }
}

at::Tensor contiguous(const at::Tensor& tensor) {
  if (!tensor.is_sparse() && !tensor.is_contiguous(tensor.suggest_memory_format()))
    refuse(ErrorCode::kCollectiveBadType, "Tensors must be contiguous.");
  return tensor;
}

at::Tensor check_transfer(const Transfer& transfer) {
  std::vector<at::Tensor> tensors{transfer.input, transfer.reduced};
  tensors.insert(tensors.end(), transfer.sends.begin(), transfer.sends.end());
  tensors.insert(tensors.end(), transfer.receives.begin(), transfer.receives.end());
  std::erase_if(tensors, [](const at::Tensor& tensor) { return !tensor.defined(); });
  if (tensors.empty()) return {};
  const at::Tensor& first = tensors.front();
  for (const at::Tensor& tensor : tensors) {
    if (!tensor.is_privateuseone() || tensor.is_sparse())
      throw Error(ErrorCode::kCollectiveBadType, transfer.what, ": Tensors must be NPU and dense.");
    if (tensor.device() != first.device() || tensor.dtype() != first.dtype()) {
      throw Error(ErrorCode::kCollectiveBadType, transfer.what,
                  ": Tensors must have identical type and device, but are ",
                  name_of(first.scalar_type()), " on ", first.device(), " and ",
                  name_of(tensor.scalar_type()), " on ", tensor.device(), ".");
    }
    if (has_private_format(tensor) && tensor.storage_offset() != 0) {
      refuse(ErrorCode::kCollectiveNotSupported,
             "For a tensor of internal format, it's storage_offset must be 0.");
    }
  }
  if (first.is_complex()) {
    refuse(ErrorCode::kCollectiveNotSupported,
           "Unsupported data type for HCCL process group: ", name_of(first.scalar_type()), ".");
  }
  if (transfer.reduction) check_reduction(transfer, first.scalar_type());
  return first;
}

const char* name_of(Reduction reduction) {
  constexpr std::array kNames{"SUM",  "AVG", "PRODUCT", "MIN",       "MAX",
                              "BAND", "BOR", "BXOR",    "PREMUL_SUM"};
  return kNames.at(reduction);
}

}  // namespace softnpu
