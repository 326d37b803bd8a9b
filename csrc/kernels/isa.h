// Which instruction set the kernels use. Each kernel is compiled once for each.
#pragma once

#include <string_view>
#include <vector>

// Older compilers come with assemblers that lack it.
#if defined(__clang__) ? __clang_major__ >= 12 : __GNUC__ >= 11
#define SOFTNPU_COMPILER_HAS_AVX_VNNI 1
#else
#define SOFTNPU_COMPILER_HAS_AVX_VNNI 0
#endif

namespace softnpu::kernels {

// The instruction sets that both this build and this CPU support. The best comes last.
std::vector<std::string_view> available_isas();
// The set in use, which is the best one unless another was selected.
std::string_view active_isa();
// Returns false, and changes nothing, if `name` is not available.
bool select_isa(std::string_view name);

// Whether the active set comes with instructions that multiply bfloat16.
bool has_bfloat16_instructions();
// The same for int8: VNNI, or Arm's dot product.
bool has_int8_instructions();

}  // namespace softnpu::kernels
