// Rules whose condition only the calling code can evaluate, because it depends on the device's
// state or on arguments that must be parsed first. That code names the rule to report_broken, in
// backend/rules.h. rule.h explains the columns.
#pragma once

#include "chips/rule.h"

namespace softnpu::chips {

inline constexpr auto kCheckedByCaller = std::to_array<Rule>({
    // Operators that the chip lacks.
    {.name = "cpu-fallback",
     .level = Level::kCpuFallback,
     .message = "The operator '{operator}' has no kernel for the NPU and will fall back to run on "
                "the CPU.",
     .source = "Ascend/pytorch, torch_npu/csrc/aten/VariableFallbackKernel.cpp"},
    {.name = "cpu-fallback-under-capture",
     .ran_in_earlier_release = true,
     .code = ErrorCode::kNotSupported,
     .message = "{operator} cannot be captured: it runs on the CPU, and the copy to the host would "
                "synchronize the captured stream, error code is 107030.",
     .source = "Ascend/pytorch, torch_npu/csrc/aten/VariableFallbackKernel.cpp"},
    {.name = "sparse-operator",
     .message = "The operator '{operator}' is not currently supported on the NPU backend for "
                "sparse tensors.",
     .source = "Ascend/pytorch, torch_npu/csrc/aten/VariableFallbackKernel.cpp"},
    {.name = "vendor-operator-on-cpu",
     .message = "Could not run 'npu::{operator}' with arguments from the 'CPU' backend: move its "
                "tensors to the NPU.",
     .source = "Ascend/op-plugin, op_plugin/config/op_plugin_functions.yaml"},

    // Formats. Most operators take a private format only in their aclop version.
    {.name = "channels-last",
     .operators = "aten::_to_copy aten::contiguous",
     .message = "Only contiguous_format or preserve_format is supported, not {}.",
     .source = "Ascend/pytorch, torch_npu/csrc/aten/common/{ToKernelNpu,TensorProperties}.cpp"},
    {.name = "private-format-without-aclop",
     .chips = ~kAclop.families,
     .code = ErrorCode::kNotSupported,
     .message = "{operator} with a {} tensor is not supported on {chip}: its operators do not "
                "support internal format.",
     .source = "Ascend/op-plugin, torchnpugen/gen.py"},
    {.name = "private-format-under-capture",
     .code = ErrorCode::kNotSupported,
     .message = "Cannot run aclop operators during NPU graph capture. {operator} with a {} tensor "
                "is one: cast it to ND first.",
     .source = "Ascend/op-plugin, torchnpugen/gen.py"},
    {.name = "cast-between-format-groups",
     .operators = "npu_format_cast",
     .code = ErrorCode::kNotSupported,
     .message = "unsupported cast from {} to {}.",
     .source = "Ascend/pytorch, torch_npu/csrc/aten/common/FormatCastKernelNpu.cpp"},

    // Attention.
    {.name = "compressed-mask-shape",
     .code = ErrorCode::kOperatorBadParameter,
     .message = "{operator}: {} must have shape [{}, 2048] with sparse_mode {}, whatever the "
                "lengths, but is {}.",
     .source = "Ascend/op-plugin, the pages of npu_fused_infer_attention_score and "
               "npu_fusion_attention"},
    {.name = "broadcast-mask",
     .operators = "npu_fusion_attention",
     .code = ErrorCode::kOperatorBadParameter,
     .message = "{operator}: atten_mask must end in [{}, {}], since it does not broadcast over "
                "queries or keys, but has shape {}.",
     .source = "huggingface/diffusers, issue 13490"},
    {.name = "lengths-short-of-query",
     .level = Level::kDocumented,
     .message = "{operator}: {} is documented to end at the query's T.",
     .source = "Ascend/op-plugin, the page of npu_fused_infer_attention_score"},
    {.name = "mask-for-each-head",
     .level = Level::kDocumented,
     .message = "{operator}: atten_mask is documented as one for all heads.",
     .source = "Ascend/op-plugin, the page of npu_fused_infer_attention_score"},
    {.name = "sdpa-mask-dtype",
     .operators = "aten::scaled_dot_product_attention",
     .code = ErrorCode::kOperatorBadParameter,
     .message = "Expected attn_mask dtype to be bool or to match query dtype, but got {} and {}.",
     .source = "Ascend/op-plugin, op_plugin/ops/opapi/ScaledDotProductAttentionKernelNpuOpApi.cpp"},

    // Memory.
    {.name = "allocator-config",
     .ran_in_earlier_release = true,
     .code = ErrorCode::kBadValue,
     .message = "{operator} is not valid: {}.",
     .source = "Ascend/pytorch, torch_npu/csrc/core/npu/NPUAllocatorConfig.cpp"},

    // Streams and graphs.
    {.name = "too-many-streams",
     .code = ErrorCode::kDeviceFault,
     .message = "NPU function error: error code is 207008, the device has no stream left. It has "
                "2048, and each live graph holds one for each stream that it captured.",
     .source = "vllm-project/vllm-ascend, issues 8393 and 9691"},
    {.name = "capture-on-default-stream",
     .code = ErrorCode::kBadValue,
     .message = "NPU graphs must be captured on a non-default stream.",
     .source = "Ascend/pytorch, torch_npu/csrc/core/npu/NPUGraph.cpp"},
    {.name = "capture-with-setting",
     .code = ErrorCode::kNotSupported,
     .message = "Do not support {} during NPU graph capture.",
     .source = "Ascend/pytorch, torch_npu/csrc/core/npu/NPUGraph.cpp"},

    // Triton kernels.
    {.name = "triton-grid",
     .code = ErrorCode::kBadValue,
     .message = "{operator}: coreDim={} can't be greater than UINT16_MAX: the grid should be less "
                "than 65536, but is {}. Loop over blocks in fewer programs, or set "
                "TRITON_ALL_BLOCKS_PARALLEL=1.",
     .source = "triton-lang/triton-ascend, issue 16; vllm-project/vllm-ascend, issue 10138"},
    {.name = "triton-buffer",
     .code = ErrorCode::kBadValue,
     .message = "{operator}: ub overflow, requires {} bits while {} bits available! The tile at {} "
                "alone is larger than the {chip}'s unified buffer.",
     .source = "triton-lang/triton-ascend, issue 302"},
    {.name = "triton-float64",
     .code = ErrorCode::kNotSupported,
     .message = "{operator}: the {chip} has no arithmetic in float64, which {} needs.",
     .source = "triton-lang/triton-ascend, issue 939"},

    // Collectives.
    {.name = "hccl-strided-tensor",
     .code = ErrorCode::kCollectiveBadType,
     .message = "Tensors must be contiguous.",
     .source = "Ascend/pytorch, torch_npu/csrc/distributed/ProcessGroupHCCL.cpp"},
    {.name = "hccl-private-format-offset",
     .code = ErrorCode::kCollectiveNotSupported,
     .message = "For a tensor of internal format, it's storage_offset must be 0.",
     .source = "Ascend/pytorch, torch_npu/csrc/distributed/ProcessGroupHCCL.cpp"},
    {.name = "hccl-gather",
     .operators = "hccl::gather",
     .level = Level::kReported,
     .message = "HCCL has no gather, so it runs as an all_gather, which moves more data.",
     .instead = "Call all_gather.",
     .source = "sgl-project/sgl-kernel-npu, issue 669; vllm-project/vllm-ascend, issue 541"},
    {.name = "hccl-uneven-reduce-scatter",
     .operators = "hccl::reduce_scatter",
     .level = Level::kDocumented,
     .message = "reduce_scatter's inputs are not one for each rank, each of the output's size.",
     .source = "PyTorch, the page of torch.distributed.reduce_scatter"},
});

// A row of that table, found by its name while compiling. A misspelt name fails the build.
struct NamedRule {
  consteval NamedRule(const char* name) : rule(kCheckedByCaller.at(position_of(name))) {}

  static constexpr std::size_t position_of(std::string_view name) {
    std::size_t position = 0;
    while (position < kCheckedByCaller.size() && kCheckedByCaller[position].name != name) {
      ++position;
    }
    return position;
  }

  const Rule& rule;
};

}  // namespace softnpu::chips
