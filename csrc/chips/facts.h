// What each family of chips can do, one row a fact. Ask with Chip::has. Code outside this folder
// never tests a chip's family itself.
#pragma once

#include "chips/chip.h"

namespace softnpu::chips {

using enum Family;

inline constexpr Families kEveryChip = ~Families{};

inline constexpr Fact kSupportsBFloat16{{kA2, k310B, kA3, k950},
                                        "Ascend/pytorch, torch_npu/csrc/core/npu/NpuVariables.cpp"};

// Operators can be compiled on demand ("aclop"). Otherwise only the prebuilt ones ("aclnn") exist.
inline constexpr Fact kAclop{~Families{k950},
                             "Ascend/pytorch, torch_npu/csrc/core/npu/NpuVariables.cpp"};

inline constexpr Fact kJitCompileByDefault{
    {k910, k310P}, "An assumption, since upstream asks the toolkit for the default"};

inline constexpr Fact kInternalFormatByDefault{
    {k910, k310P, k310B}, "Ascend/pytorch, torch_npu/csrc/core/npu/sys_ctrl/npu_sys_ctrl.cpp"};

inline constexpr Fact kPaddedAllocations{
    ~Families{k950}, "Ascend/pytorch, torch_npu/csrc/core/npu/NPUCachingAllocator.cpp"};

// A prebuilt kernel packs a whole tensor into a format that suits its rank, and unpacks FRACTAL_NZ.
inline constexpr Fact kPrebuiltFormatCast{
    {kA2, kA3, k950}, "Ascend/op-plugin, test/test_base_ops/test_format_cast.py"};

// That kernel also takes views, and every other pair of formats.
inline constexpr Fact kPrebuiltFormatCastOfAnyTensor{
    {k950}, "Ascend/pytorch, torch_npu/csrc/aten/common/FormatCastKernelNpu.cpp"};

// npu_group_norm_silu gives its statistics in the wider of its input's and its weight's dtypes.
inline constexpr Fact kWideGroupNormStatistics{
    {k950}, "Ascend/op-plugin, npu_group_norm_silu_dst_type in op_plugin/utils"};

// Given expert_scales, npu_moe_distribute_dispatch_v2 returns extra counts for each server.
inline constexpr Fact kDispatchCountsByServer{
    ~Families{k950},
    "Ascend/op-plugin, op_plugin/ops/opapi/MoeDistributeDispatchV2KernelOpApi.cpp"};

// gelu honours approximate="none". Other chips always compute the tanh form.
inline constexpr Fact kExactGelu{{k950},
                                 "Ascend/op-plugin, op_plugin/ops/opapi/GeluOutKernelNpuOpApi.cpp"};

// bucketize has a kernel of its own. Other chips call searchsorted's.
inline constexpr Fact kBucketizeKernel{
    {k950}, "Ascend/op-plugin, op_plugin/ops/opapi/BucketizeKernelNpuOpApi.cpp"};

// npu_moe_init_routing_v2 always gives the experts' token counts as int32 running totals.
inline constexpr Fact kRoutingCountsAreCumulative{
    {k310P}, "Ascend/op-plugin, op_plugin/ops/opapi/MoeInitRoutingV2KernelNpuOpApi.cpp"};

// These two hold on every chip. The rules that enforce them give their sources.
inline constexpr std::size_t kMaxDimensions = 8;
inline constexpr std::size_t kMaxStreams = 2048;

inline constexpr Fact kSupportsTriton{~Families{k310P},
                                      "vllm-project/vllm-ascend, docs/source/installation.md"};

// 192 KiB, where the 950 has 256.
inline constexpr Fact kSmallUnifiedBuffer{
    {kA2, kA3}, "triton-lang/triton-ascend, issue 302 and backend/runtime/utils.py"};

// In the grid of one launch. The rule "triton-grid" has the source.
inline constexpr int kMostTritonPrograms = 65535;

}  // namespace softnpu::chips
