// Swapped memory is the host's, mapped for a device. Kernels use it like any other, but it takes
// none of the device's capacity, appears in none of its statistics, and is not cached.
#pragma once

#include "runtime/allocator.h"

namespace softnpu {

// While one lives, the device tensors that this thread makes are in swapped memory.
class SwappedMemoryScope {
 public:
  SwappedMemoryScope();
  ~SwappedMemoryScope();
  SwappedMemoryScope(const SwappedMemoryScope&) = delete;
  SwappedMemoryScope& operator=(const SwappedMemoryScope&) = delete;

  static bool is_active();
};

Allocator& swapped_allocator(int device);
// Null unless the device has had swapped memory. This takes no lock.
Allocator* swapped_allocator_if_used(int device);

}  // namespace softnpu
