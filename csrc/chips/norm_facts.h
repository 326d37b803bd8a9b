// How the chips' norms differ. Ask with Chip::has.
#pragma once

#include "chips/facts.h"

namespace softnpu::chips {

// npu_group_norm_silu gives its statistics in the wider of its input's and its weight's dtypes.
inline constexpr Fact kWideGroupNormStatistics{
    {k950}, "Ascend/op-plugin, npu_group_norm_silu_dst_type in op_plugin/utils"};

}  // namespace softnpu::chips
