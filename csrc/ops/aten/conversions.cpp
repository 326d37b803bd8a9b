// The dtypes that the chip's kernels take and the CPU's refuse, one row a fact.
//
// A row needs evidence in Ascend/op-plugin: a kernel in op_plugin/ops that converts the argument or
// lets its dtype differ, or a test in test/test_base_ops. "The pages" are the native API pages of
// Ascend/pytorch. A 16-bit float that a CPU kernel merely lacks needs no row: see run_on_host.

#include "backend/bridge/conversion.h"

namespace softnpu {
namespace {

using at::kBFloat16, at::kBool, at::kByte, at::kChar, at::kDouble, at::kFloat, at::kHalf, at::kInt,
    at::kLong, at::kShort;
using Like = Conversion::Names;

const std::vector kFloats = {kHalf, kBFloat16, kFloat};
const std::vector kIntegers = {kByte, kChar, kShort, kInt, kLong};

// clang-format off
// Each row: operators; arguments, from, to; and the results' dtypes, where those are converted too.

const Convert indices_and_masks = {
    {{"index_copy", "index_fill", "put", "take"},
     {"index"}, {kInt}, kLong},
    {{"nll_loss_forward", "nll_loss_backward", "nll_loss2d_forward", "nll_loss2d_backward",
      "multilabel_margin_loss_forward", "multilabel_margin_loss_backward"},
     {"target"}, {kInt}, kLong},
    // The chip's own pooling gives int32 indices.
    {{"max_pool2d_with_indices_backward", "max_pool3d_with_indices_backward",
      "adaptive_max_pool2d_backward", "adaptive_max_pool3d_backward", "max_unpool2d",
      "max_unpool3d"},
     {"indices"}, {kInt}, kLong},
    {{"masked_fill", "masked_scatter", "masked_select"},
     {"mask"}, {kByte}, kBool},
};

// The tests of LSTM multiply float16 by float32.
const Convert mixed_operands = {
    {{"mm", "bmm"},
     {"self", "mat2"}, kFloats, Like{"self", "mat2"}, {Like{"self"}}},
    {{"addbmm", "baddbmm"},
     {"self", "batch1", "batch2"}, kFloats, Like{"self", "batch1", "batch2"}, {Like{"self"}}},
    {{"addmm"},
     {"self", "mat1", "mat2", "out"}, kFloats, Like{"self", "mat1", "mat2", "out"}, {Like{"self"}}},
    {{"addmv"},
     {"self", "mat", "vec", "out"}, kFloats, Like{"self", "mat", "vec", "out"}},
    {{"binary_cross_entropy_with_logits"},
     {"self", "target", "weight", "pos_weight"}, kFloats,
     Like{"self", "target", "weight", "pos_weight"}, {Like{"target"}}},
    {{"gelu_backward", "hardsigmoid_backward", "mish_backward", "silu_backward",
      "softshrink_backward"},
     {"grad_output", "self", "grad_input"}, kFloats, Like{"grad_output", "self"}},
    {{"hardshrink_backward"},
     {"grad_out", "self", "grad_input"}, kFloats, Like{"grad_out", "self"}},
};

// These kernels write to whichever dtype out= has.
const Convert outs = {
    {{"amax", "amin", "hardshrink", "index_add", "lerp", "renorm", "softshrink"},
     {"out"}, kFloats, Like{"self"}},
    {{"where"},
     {"out"}, kFloats, Like{"self", "other"}},
    {{"sort"},
     {"values"}, kFloats, Like{"self"}},
    {{"sort", "adaptive_max_pool3d"},
     {"indices"}, {kInt}, kLong},
    {{"argmax", "argmin"},
     {"out"}, {kInt}, kLong},
};

const Convert missing_kernels = {
    // torch.inverse ends up here.
    {{"linalg_inv_ex"},
     {"A"}, {kHalf}, kFloat, {Like{"A"}}},
    // These two results are truncated. The test of npu_gather_sparse_index draws integers.
    {{"normal"},
     {"self"}, {kBool, kByte, kChar, kShort, kInt, kLong}, kFloat},
    {{"hardsigmoid"},
     {"self"}, {kInt}, kFloat, {Like{"self"}}},
    // The rest are in the pages.
    {{"abs", "reflection_pad1d", "reflection_pad2d", "reflection_pad3d", "replication_pad1d",
      "replication_pad2d", "replication_pad3d"},
     {"self"}, {kBool}, kByte, {Like{"self"}}},
    // Float64 holds every integer up to 2^53.
    {{"im2col", "max_unpool2d", "max_unpool3d"},
     {"self"}, kIntegers, kDouble, {Like{"self"}}},
};
// clang-format on

}  // namespace
}  // namespace softnpu
