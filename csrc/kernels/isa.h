// Which instruction set the kernels use. Each kernel is compiled once for each.
#pragma once

#include <string_view>
#include <vector>

namespace softnpu::kernels {

// Those that this build and this CPU have, the best last.
std::vector<std::string_view> available_isas();
// The best one, until another is selected.
std::string_view active_isa();
// False, and no change, if `name` is not available.
bool select_isa(std::string_view name);

// Whether the active set comes with instructions that multiply bfloat16.
bool has_bfloat16_instructions();

}  // namespace softnpu::kernels
