// Which dtypes and ranks the chips' kernels take.
#pragma once

#include <string_view>

#include "backend/bridge/values.h"

namespace softnpu {

// Source: sgl-project/sglang, issue 14159.
inline constexpr std::int64_t kMostAxes = 8;

// Refuses or doubts, as limits.h has it. `operation` is such as "aten::gather" or "npu_rms_norm".
void check_against_chip(std::string_view operation, Values arguments);
void check_against_chip(std::string_view operation, const at::Tensor& tensor);
void check_memory_format(std::optional<at::MemoryFormat> format);

}  // namespace softnpu
