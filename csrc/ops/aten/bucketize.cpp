// torch.bucketize and torch.searchsorted.

#include "kernels/bucketize.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/result_type.h>

#include <algorithm>

#include "backend/bridge/host_call.h"
#include "chips/facts.h"
#include "runtime/runtime.h"

namespace softnpu {
namespace {

using Key = kernels::Bucketize::Key;

constexpr std::int64_t kMostBoundaries = std::int64_t{1} << 30;
// Preparing the search reads every boundary, which a few values do not repay.
constexpr std::int64_t kMostBoundariesPerValue = 32;

bool is_bucketize(const Operator& op) {
  return op.name == "aten::bucketize";
}

// Source: Ascend/op-plugin, op_plugin/ops/opapi/BucketizeKernelNpuOpApi.cpp.
std::string_view route(const Operator& op, Values arguments) {
  const Settings& settings = Runtime::get().settings();
  const c10::IValue& values = arguments[op.argument_index("self")];
  const auto is_double = [&](int index) {
    return arguments[index].toTensor().scalar_type() == at::kDouble;
  };
  if (is_bucketize(op) && values.isTensor() && settings.chip.has(chips::kBucketizeKernel) &&
      !is_double(0) && !is_double(1) && !settings.missing_operators.contains("aclnnBucketize")) {
    return "aclnnBucketize";
  }
  const std::string_view name = values.isTensor() ? "aclnnSearchSorted" : "aclnnSearchSorteds";
  if (settings.missing_operators.contains(name)) {
    throw Error(ErrorCode::kOperatorNotSupported, name,
                " not in libopapi.so: SOFTNPU_MISSING_OPS hides it.");
  }
  return name;
}

// A type that holds every value of `dtype` and orders them alike.
std::optional<std::pair<Key, at::ScalarType>> key_for(at::ScalarType dtype) {
  switch (dtype) {
    case at::kHalf:
    case at::kBFloat16:
    case at::kFloat:
      return {{Key::kFloat32, at::kFloat}};
    case at::kDouble:
      return {{Key::kFloat64, at::kDouble}};
    case at::kByte:
    case at::kChar:
    case at::kShort:
    case at::kInt:
      return {{Key::kInt32, at::kInt}};
    case at::kLong:
      return {{Key::kInt64, at::kLong}};
    default:
      return std::nullopt;
  }
}

// With a NaN or a descent, the answer depends on the order of the CPU's own probes.
template <typename T>
bool ascends(const at::Tensor& boundaries) {
  const T* data = boundaries.const_data_ptr<T>();
  bool sorted = data[0] <= data[boundaries.numel() - 1];
  for (std::int64_t at = 1, count = boundaries.numel(); at < count; ++at) {
    sorted &= data[at - 1] <= data[at];
  }
  return sorted;
}

bool ascends(Key key, const at::Tensor& boundaries) {
  if (key == Key::kFloat32) return ascends<float>(boundaries);
  if (key == Key::kFloat64) return ascends<double>(boundaries);
  return key == Key::kInt32 ? ascends<std::int32_t>(boundaries) : ascends<std::int64_t>(boundaries);
}

// Nothing leaves the call to PyTorch, which has the error messages and the rare forms.
std::optional<at::Tensor> search_quickly(const Operator& op, const Stack& stack) {
  const auto argument = [&](const char* name) -> auto& {
    return stack[op.argument_index(name)];
  };
  if (!argument("self").isTensor()) return std::nullopt;
  const at::Tensor& values = argument("self").toTensor();
  const at::Tensor& boundaries = stack[is_bucketize(op) ? 1 : 0].toTensor();
  bool right = argument("right").toBool();
  if (!is_bucketize(op)) {
    const auto side = argument("side").toOptional<std::string>().value_or(right ? "right" : "left");
    if (!argument("sorter").isNone() || (side != "right" && (side != "left" || right)))
      return std::nullopt;
    right = side == "right";
  }
  const at::ScalarType common = at::result_type(values, boundaries);
  const auto key = key_for(common);
  if (!key || boundaries.dim() != 1 || boundaries.numel() == 0 || values.dim() == 0 ||
      boundaries.numel() >= std::min(kMostBoundaries, values.numel() * kMostBoundariesPerValue)) {
    return std::nullopt;
  }

  const at::ScalarType index_dtype = argument("out_int32").toBool() ? at::kInt : at::kLong;
  const at::Tensor out =
      op.written.empty() ? at::empty(values.sizes(), index_dtype) : stack.back().toTensor();
  if (out.sizes() != values.sizes() || out.scalar_type() != index_dtype || !out.is_contiguous() ||
      out.is_alias_of(values) || out.is_alias_of(boundaries)) {
    return std::nullopt;
  }
  const auto as_keys = [&](const at::Tensor& tensor) {
    return tensor.to(common).to(key->second).contiguous();
  };
  const at::Tensor sorted = as_keys(boundaries);
  if (!ascends(key->first, sorted)) return std::nullopt;
  const at::Tensor keys = as_keys(values);
  kernels::bucketize({.key = key->first,
                      .values = keys.const_data_ptr(),
                      .count = keys.numel(),
                      .boundaries = sorted.const_data_ptr(),
                      .boundary_count = sorted.numel(),
                      .right = right,
                      .out = out.data_ptr(),
                      .out_is_int32 = index_dtype == at::kInt});
  return out;
}

void search(const Operator& op, Stack& stack) {
  if (auto out = search_quickly(op, stack)) return stack.assign(1, *std::move(out));
  run_cpu_kernel(op, stack);
}

// As upstream, the sorter is checked at the call, which synchronises.
void check_sorter(const Operator& op, std::span<c10::IValue> arguments) {
  if (is_bucketize(op)) return;
  const at::Tensor sorter =
      arguments[op.argument_index("sorter")].toOptional<at::Tensor>().value_or(at::Tensor());
  if (!sorter.defined()) return;
  TORCH_CHECK(sorter.sizes() == arguments[0].toTensor().sizes(),
              "torch.searchsorted(): boundary and sorter must have the same size, but got ",
              arguments[0].toTensor().sizes(), " and ", sorter.sizes());
  if (sorter.dim() == 0 || sorter.is_cpu() ||
      current_stream(sorter.device().index()).recorder != nullptr)
    return;
  TORCH_CHECK(sorter.ge(0).logical_and(sorter.lt(sorter.size(-1))).all().item<bool>(),
              "torch.searchsorted(): sorter index out of range");
}

const Adjust searches({"bucketize", "searchsorted"},
                      {.prepare = check_sorter, .kernel = search, .task_name = route});

}  // namespace
}  // namespace softnpu
