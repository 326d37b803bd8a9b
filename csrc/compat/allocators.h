// PyTorch's allocator interfaces, as the newest version has them.
#pragma once

#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>

#include <cstddef>
#include <utility>

#include "compat/version.h"

namespace softnpu::compat {

struct DeviceAllocator : c10::DeviceAllocator {
#if !SOFTNPU_TORCH_AT_LEAST(2, 10)
  // The free and the total bytes.
  virtual std::pair<std::size_t, std::size_t> getMemoryInfo(c10::DeviceIndex device) = 0;
#endif
};

struct PinnedUse {
  c10::CachingAllocator::Stat count;
  c10::CachingAllocator::Stat bytes;
};

// `active` is the blocks in use, and `reserved` is all that was taken from the system.
inline at::HostStats host_stats(const PinnedUse& active, const PinnedUse& reserved) {
  at::HostStats stats;
#if SOFTNPU_TORCH_AT_LEAST(2, 10)
  stats.active_requests = active.count;
  stats.active_bytes = active.bytes;
  stats.allocations = reserved.count;
  stats.allocated_bytes = reserved.bytes;
#else
  stats.allocation = active.count;
  stats.allocated_bytes = active.bytes;
  stats.segment = reserved.count;
  stats.reserved_bytes = reserved.bytes;
#endif
  return stats;
}

}  // namespace softnpu::compat
