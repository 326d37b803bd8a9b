// The chips that softnpu can stand in for.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace softnpu {

// In order of age, so that features can be gated with comparisons.
enum class Family { k910, k310P, kA2, k310B, kA3, k950 };

struct Chip {
  std::string name;
  int soc_version = 0;
  Family family = Family::kA2;
  std::size_t memory = 0;
  std::size_t l2_cache = 0;
  int cube_cores = 0;
  int vector_cores = 0;

  // Source: Ascend/pytorch, torch_npu/csrc/core/npu/NpuVariables.cpp.
  bool supports_bfloat16() const { return family >= Family::kA2; }
  // Whether operators can be compiled on demand ("aclop"), or only prebuilt ones exist ("aclnn").
  bool has_aclop() const { return family < Family::k950; }
  // Source: Ascend/pytorch, torch_npu/csrc/core/npu/sys_ctrl/npu_sys_ctrl.cpp.
  bool allows_internal_format_by_default() const {
    return family < Family::kA2 || family == Family::k310B;
  }
  // Source: Ascend/pytorch, torch_npu/csrc/core/npu/NPUCachingAllocator.cpp.
  std::size_t allocation_padding() const { return family == Family::k950 ? 0 : 32; }
};

std::optional<Chip> find_chip(std::string_view name);

// Every accepted name, for error messages.
std::string chip_names();

}  // namespace softnpu
