// Rules with a condition on the arguments. rule.h explains the columns.

#include <algorithm>

#include "chips/rule.h"

namespace softnpu::chips {
namespace {

using enum Dtype;

constexpr Dtypes kHalves{kFloat16, kBFloat16};
constexpr Dtypes kHcclReducible =
    kHalves | Dtypes{kFloat32, kInt8, kInt16, kInt32, kInt64} | kComplex;

constexpr std::string_view kLacksDtype =
    "{operator} failed, error code is 161002: not implemented for {vendor_dtype} (torch.{dtype}) "
    "on the {chip}. Convert it on the host.";
constexpr std::string_view kHcclLacksDtype = "{operator}: Unsupported data type {dtype}.";

constexpr std::string_view kHcclSource =
    "Ascend/pytorch, torch_npu/csrc/distributed/{ProcessGroupHCCL,HCCLUtils}.cpp";
constexpr std::string_view kOperatorPages = "Ascend/op-plugin, docs/zh/custom_APIs/torch_npu";

bool is_nz(const Tensor& tensor) {
  return tensor.private_format.starts_with("FRACTAL_NZ");
}

bool has_dtype(const Tensor* tensor, Dtype dtype) {
  return tensor != nullptr && tensor->dtype == dtype;
}

bool is_c_api_call(const Call& call) {
  return call.operation.starts_with("aclnn");
}

// A matrix product that returns a new tensor, and whose right operand is in FRACTAL_NZ.
bool is_nz_product(const Call& call) {
  constexpr std::array<std::string_view, 4> kProducts{"aten::mm", "aten::addmm", "aten::bmm",
                                                      "aten::baddbmm"};
  return std::ranges::count(kProducts, call.operation) > 0 && call.tensor("out") == nullptr &&
         is_nz(call.tensors.back());
}

bool has_too_many_dimensions(const Call& /*call*/, const Tensor& tensor) {
  return tensor.sizes.size() > kMaxDimensions;
}

bool is_nz_weight_of_one_line(const Call& /*call*/, const Tensor& tensor) {
  return (tensor.name == "mat2" || tensor.name == "batch2") && is_nz(tensor) &&
         tensor.sizes.size() >= 2 && std::ranges::min(tensor.sizes.last(2)) == 1;
}

bool reduces_bitwise(const Call& call, const Tensor& /*tensor*/) {
  const Value reduction = call.value("op");
  return reduction == Value("BAND") || reduction == Value("BOR") || reduction == Value("BXOR");
}

bool differs_from_first_argument(const Call& call, const Tensor& tensor) {
  return tensor.dtype != call.tensors.front().dtype;
}

bool is_unlike_documented_bias(const Call& call, const Tensor& bias) {
  return bias.dtype != (has_dtype(call.tensor("x"), kFloat16) ? kFloat16 : kFloat32);
}

constexpr auto kCallRules = std::to_array<Rule>({
    // Every kernel.
    {.name = "too-many-dimensions",
     .operators = {kEveryKernel},
     .when = {.holds = has_too_many_dimensions},
     .ran_in_earlier_release = is_c_api_call,
     .code = ErrorCode::kDeviceFault,
     .message = "{operator} failed, error code is 161002: a tensor cannot be larger than 8 "
                "dimensions, but {argument} has shape {shape}.",
     .source = "sgl-project/sglang, issue 14159"},
    {.name = "no-bfloat16",
     .operators = {kEveryKernel},
     .chips = ~kSupportsBFloat16.families,
     .when = {.dtypes = {kBFloat16}},
     .ran_in_earlier_release =
         [](const Call& call) { return is_c_api_call(call) || is_nz_product(call); },
     .code = ErrorCode::kDeviceFault,
     .message = kLacksDtype,
     .source = "hiyouga/LlamaFactory, issues 4165 and 7489"},
    {.name = "no-float8",
     .operators = {kEveryKernel},
     .chips = ~Families{k950},
     .when = {.dtypes = {kFloat8}},
     .code = ErrorCode::kDeviceFault,
     .message = kLacksDtype,
     .source = "xLLM-AI/xllm, issues 111 and 1427"},

    // ATen operators. Nothing is known of the dtypes that the 950 lacks.
    {.name = "no-float64-kernel",
     .operators = {"aten::repeat_interleave", "aten::expm1"},
     .chips = ~Families{k950},
     .when = {.dtypes = {kFloat64}},
     .code = ErrorCode::kDeviceFault,
     .message = kLacksDtype,
     .source = "huggingface/diffusers, issue 10428; sgl-project/sglang, pull request 29011"},
    {.name = "no-complex-kernel",
     .operators = {"aten::repeat_interleave", "aten::gather", "aten::index"},
     .chips = ~Families{k950},
     .when = {.dtypes = kComplex},
     .code = ErrorCode::kDeviceFault,
     .message = kLacksDtype,
     .source = "huggingface/diffusers, issue 10428; vllm-project/vllm-omni, pull request 6571 and "
               "issue 4911"},
    {.name = "no-complex32-kernel",
     .operators = {"aten::normal"},
     .chips = ~Families{k950},
     .when = {.dtypes = {kComplex32}},
     .code = ErrorCode::kDeviceFault,
     .message = kLacksDtype,
     .source = "flagos-ai/FlagGems, issue 3267"},
    {.name = "nz-weight-of-one-line",
     .operators = {"aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm"},
     .chips = {kA2, k310B, kA3, k950},
     .when = {.holds = is_nz_weight_of_one_line},
     .message = "{operator} failed, error code is 161002: a FRACTAL_NZ weight cannot have one row "
                "or one column, but has shape {shape}. Leave it in ND.",
     .source = "vllm-project/vllm-ascend, issues 10014 and 10287"},

    // The vendor's operators.
    {.name = "float32-query",
     .operators = {"npu_fused_infer_attention_score", "npu_fused_infer_attention_score_v2",
                   "npu_prompt_flash_attention", "npu_incre_flash_attention",
                   "_npu_paged_attention", "_npu_paged_attention_splitfuse",
                   "_npu_paged_attention_get_workspace"},
     .when = {.argument = "query", .dtypes = {kFloat32}},
     .level = Level::kDocumented,
     .message = "{operator}: query is documented as float16 or bfloat16, not {dtype}.",
     .source = kOperatorPages},
    {.name = "int64-context-lengths",
     .operators = {"_npu_paged_attention", "_npu_paged_attention_splitfuse",
                   "_npu_paged_attention_get_workspace"},
     .when = {.argument = "context_lens", .dtypes = {kInt64}},
     .level = Level::kDocumented,
     .message = "{operator}: context_lens is documented as int32, not {dtype}.",
     .source = kOperatorPages},
    {.name = "float32-dynamic-quant",
     .operators = {"npu_dynamic_quant"},
     .when = {.argument = "input", .dtypes = {kFloat32}},
     .level = Level::kDocumented,
     .message = "{operator}: input is documented as float16 or bfloat16, not {dtype}.",
     .source = kOperatorPages},
    {.name = "float32-fused-collective",
     .operators = {"npu_all_gather_base_mm", "npu_mm_reduce_scatter_base",
                   "npu_mm_all_reduce_base"},
     .when = {.argument = "x2", .dtypes = {kFloat32}},
     .level = Level::kDocumented,
     .message = "{operator}: the matrices are documented as float16 or bfloat16, not {dtype}.",
     .source = kOperatorPages},
    {.name = "gating-bias-dtype",
     .operators = {"npu_moe_gating_top_k"},
     .when = {.argument = "bias", .holds = differs_from_first_argument},
     .level = Level::kDocumented,
     .message = "{operator}: bias is documented as having the dtype of x, not {dtype}.",
     .source = kOperatorPages},
    {.name = "top-p-dtype",
     .operators = {"npu_top_k_top_p"},
     .when = {.argument = "p", .holds = differs_from_first_argument},
     .level = Level::kDocumented,
     .message = "{operator}: p is documented as having the dtype of logits, not {dtype}.",
     .source = kOperatorPages},
    {.name = "gamma-dtype",
     .operators = {"npu_rms_norm", "npu_rms_norm_backward", "npu_gemma_rms_norm",
                   "npu_add_rms_norm", "npu_add_layer_norm", "npu_add_rms_norm_quant",
                   "npu_add_rms_norm_dynamic_quant", "aclnnRmsNorm"},
     .when = {.argument = "gamma", .dtypes = kHalves, .holds = differs_from_first_argument},
     .level = Level::kDocumented,
     .message = "{operator}: gamma is documented as float32 or the input's dtype, not {dtype}.",
     .source = kOperatorPages},
    {.name = "weight-quant-bias-dtype",
     .operators = {"npu_weight_quant_batchmatmul"},
     .when = {.argument = "bias", .holds = is_unlike_documented_bias},
     .level = Level::kDocumented,
     .message = "{operator}: bias is documented as float16 for a float16 x and otherwise as "
                "float32, not {dtype}.",
     .source = kOperatorPages},

    // Collectives. Upstream widens bool and uint8 for all_reduce and reduce.
    {.name = "hccl-complex",
     .operators = {kEveryCollective},
     .when = {.dtypes = kComplex},
     .code = ErrorCode::kCollectiveNotSupported,
     .message = "Unsupported data type for HCCL process group: {dtype}.",
     .source = kHcclSource},
    {.name = "hccl-bitwise-reduction",
     .operators = {"hccl::all_reduce", "hccl::reduce", "hccl::reduce_scatter"},
     .when = {.holds = reduces_bitwise},
     .code = ErrorCode::kCollectiveNotSupported,
     .message = "Cannot use ReduceOp.{op} with HCCL.",
     .source = kHcclSource},
    {.name = "hccl-reduction-dtype",
     .operators = {"hccl::all_reduce", "hccl::reduce", "hccl::reduce_scatter"},
     .when = {.dtypes = ~(kHcclReducible | Dtypes{kBool, kUInt8, kUInt64, kFloat64})},
     .code = ErrorCode::kCollectiveNotSupported,
     .message = kHcclLacksDtype,
     .source = kHcclSource},
    {.name = "hccl-64-bit-reduction",
     .operators = {"hccl::all_reduce", "hccl::reduce", "hccl::reduce_scatter"},
     .chips = ~Families{k950},
     .when = {.dtypes = {kUInt64, kFloat64}},
     .code = ErrorCode::kCollectiveNotSupported,
     .message = kHcclLacksDtype,
     .source = kHcclSource},
    {.name = "hccl-byte-reduce-scatter",
     .operators = {"hccl::reduce_scatter"},
     .when = {.dtypes = {kBool, kUInt8}},
     .code = ErrorCode::kCollectiveNotSupported,
     .message = kHcclLacksDtype,
     .source = kHcclSource},
});

}  // namespace

std::span<const Rule> call_rules() {
  return kCallRules;
}

}  // namespace softnpu::chips
