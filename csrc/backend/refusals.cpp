#include "backend/refusals.h"

#include <ATen/ops/repeat_interleave_native.h>
#include <torch/library.h>

#include "backend/bridge/operator.h"
#include "backend/limits.h"
#include "runtime/runtime.h"

namespace softnpu {
namespace {

struct Refusal {
  bool (*dtype)(at::ScalarType);
  std::string_view operators;   // Blank-separated; empty for every one.
  Family newest = Family::kA3;  // Nothing is known of later chips.
};

template <at::ScalarType kDtype>
bool is(at::ScalarType dtype) {
  return dtype == kDtype;
}

// Known to fail.
constexpr auto kRefusals = std::to_array<Refusal>({
    // hiyouga/LlamaFactory, issues 4165 and 7489.
    {is<at::kBFloat16>, "", Family::k310P},
    // xLLM-AI/xllm, issues 111 and 1427.
    {c10::isFloat8Type, ""},
    // huggingface/diffusers, issue 10428; sgl-project/sglang, pull request 29011.
    {is<at::kDouble>, "repeat_interleave expm1"},
    // The same issue; vllm-project/vllm-omni, pull request 6571 and issue 4911.
    {c10::isComplexType, "repeat_interleave gather index"},
    // flagos-ai/FlagGems, issue 3267.
    {is<at::kComplexHalf>, "normal"},
});

// Only absent from the documented lists.
// Source: Ascend/pytorch, docs/zh/api/native_api/pytorch_2-13-0.
constexpr std::string_view kNeitherDoubleNorComplex =
    "acos adaptive_avg_pool3d addbmm addcdiv addmm addmv addr amin aminmax argmin atan2 avg_pool2d "
    "baddbmm binary_cross_entropy bincount bmm bucketize ceil cholesky clamp copysign div dot erfc "
    "erfinv exp2 floor_divide fmod gather gelu gt hardshrink hardsigmoid hardswish histc index_add "
    "index_copy index_select isneginf isposinf kthvalue le lerp log1p logical_not logit lt "
    "masked_select max maximum median min minimum mish mm mse_loss multinomial nan_to_num nansum "
    "nonzero norm normal relu remainder roll sign silu smooth_l1_loss softplus softshrink sort "
    "take tanh threshold tril triu trunc var vdot xlogy";
constexpr auto kDoubts = std::to_array<Refusal>({
    {is<at::kDouble>, kNeitherDoubleNorComplex},
    {c10::isComplexType, kNeitherDoubleNorComplex},
    {is<at::kDouble>,
     "angle asinh atanh count_nonzero cumsum eq flip logical_and logical_or logical_xor mean mul "
     "ne neg polar prod reciprocal rsqrt sgn sigmoid sin"},
    {c10::isComplexType,
     "abs add addcmul all any arange asin atan cat cumprod equal expm1 pixel_unshuffle pow sinh "
     "sqrt sub sum where"},
});

bool applies(const Refusal& rule, std::string_view operation, at::ScalarType dtype) {
  if (!rule.dtype(dtype) || Runtime::get().settings().chip.family > rule.newest) return false;
  if (operation.starts_with("aten::")) operation.remove_prefix(6);
  if (operation.ends_with('_')) operation.remove_suffix(1);
  return rule.operators.empty() ||
         concat(" ", rule.operators, " ").find(concat(" ", operation, " ")) != std::string::npos;
}

// As the vendor's messages have it.
std::string vendor_name(at::ScalarType dtype) {
  std::string name(dtype == at::kDouble ? "double" : c10::getDtypeNames(dtype).first);
  for (char& letter : name) letter = static_cast<char>(std::toupper(letter));
  return "DT_" + name;
}

// The chip has one kernel for these, so they are checked before PyTorch takes them apart.
at::Tensor repeat_each(const at::Tensor& self, c10::SymInt repeats,
                       std::optional<std::int64_t> axis, std::optional<c10::SymInt> size) {
  check_against_chip("aten::repeat_interleave", self);
  return at::native::repeat_interleave_symint(self, std::move(repeats), axis, std::move(size));
}

at::Tensor repeat_each_by(const at::Tensor& self, const at::Tensor& repeats,
                          std::optional<std::int64_t> axis, std::optional<c10::SymInt> size) {
  check_against_chip("aten::repeat_interleave", self);
  return at::native::repeat_interleave_symint(self, repeats, axis, std::move(size));
}

at::Tensor contiguous(const at::Tensor& self, at::MemoryFormat format) {
  if (self.is_contiguous_or_false(format)) return self;
  TORCH_CHECK(format != at::MemoryFormat::Preserve,
              "preserve memory format is unsupported by the contiguous operator",
              error_suffix(ErrorCode::kOperatorNotSupported));
  check_memory_format(format);
  return self.clone(format);
}

void register_whole(torch::Library& library) {
  library.impl("repeat_interleave.self_int", &repeat_each);
  library.impl("repeat_interleave.self_Tensor", &repeat_each_by);
  library.impl("contiguous", &contiguous);
}

// Their parts have more axes than their arguments, which the chip's own kernels do not.
const Adjust unfolding({"repeat", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle"}, {});

}  // namespace

void check_against_chip(std::string_view operation, const at::Tensor& tensor) {
  if (!tensor.is_privateuseone() || !Runtime::started()) return;
  constexpr const char* kFailed = " failed, error code is 161002: ";
  if (tensor.dim() > kMostAxes) {
    refuse(ErrorCode::kDeviceFault, operation, kFailed,
           "a tensor cannot be larger than 8 dimensions, but has shape ", tensor.sym_sizes(), ".");
  }
  const at::ScalarType dtype = tensor.scalar_type();
  const auto matches = [&](const Refusal& rule) { return applies(rule, operation, dtype); };
  if (std::ranges::any_of(kRefusals, matches)) {
    refuse(ErrorCode::kDeviceFault, operation, kFailed, "not implemented for ", vendor_name(dtype),
           " (torch.", c10::getDtypeNames(dtype).first, ") on the ", current_chip().name,
           ". Convert it on the host.");
  } else if (std::ranges::any_of(kDoubts, matches)) {
    warn_undocumented(operation, " is not documented for ", c10::getDtypeNames(dtype).first, ".");
  }
}

void check_against_chip(std::string_view operation, Values arguments) {
  for_all_tensors(arguments,
                  [&](const at::Tensor& tensor) { check_against_chip(operation, tensor); });
}

// Source: Ascend/pytorch, torch_npu/csrc/aten/common/{ToKernelNpu,TensorProperties}.cpp.
void check_memory_format(std::optional<at::MemoryFormat> format) {
  if (format != at::MemoryFormat::ChannelsLast && format != at::MemoryFormat::ChannelsLast3d)
    return;
  Runtime::get();
  refuse(ErrorCode::kOperatorNotSupported,
         "Only contiguous_format or preserve_format is supported, not ", *format, ".");
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  register_whole(library);
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  register_whole(library);
}

}  // namespace softnpu
