// The options of PYTORCH_NPU_ALLOC_CONF. Source: Ascend/pytorch,
// torch_npu/csrc/core/npu/NPUAllocatorConfig.cpp.
#pragma once

#include <cstddef>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

namespace softnpu {

struct AllocatorConfig {
  static constexpr std::size_t kUnlimited = std::numeric_limits<std::size_t>::max();

  // Throws only on a bad per_process_memory_fraction. Other mistakes go to `refusals`.
  static AllocatorConfig parse(std::string_view text);

  bool expandable_segments = false;
  // A cached block of this size or more is never split, and serves no smaller request.
  std::size_t max_split_size = kUnlimited;
  // By how much such a block may exceed the request that it serves.
  std::size_t max_non_split_rounding = std::size_t{20} << 20;
  // The share of the memory limit above which old cached segments are released; 0 for never.
  double garbage_collection_threshold = 0;
  // The segment that blocks of 1 to 10 MiB share.
  std::size_t large_segment_size = std::size_t{20} << 20;
  // The step in which an expandable segment of large blocks grows.
  std::size_t large_page_size = std::size_t{20} << 20;
  double memory_fraction = 1;

  // Why upstream would refuse the text. The options that these name are left out.
  std::vector<std::string> refusals;
  // Options that change the chip's memory figures, and not softnpu's.
  std::vector<std::string> unmodelled;
};

}  // namespace softnpu
