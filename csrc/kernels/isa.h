// Which instruction set the kernels use. Each kernel is compiled once for each.
#pragma once

#include <string_view>
#include <vector>

namespace softnpu::kernels {

// The instruction sets that both this build and this CPU support. The best comes last.
std::vector<std::string_view> available_isas();
// The set in use, which is the best one unless another was selected.
std::string_view active_isa();
// Returns false, and changes nothing, if `name` is not available.
bool select_isa(std::string_view name);

// Whether the active set comes with instructions that multiply bfloat16.
bool has_bfloat16_instructions();

}  // namespace softnpu::kernels
