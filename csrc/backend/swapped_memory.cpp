#include "backend/swapped_memory.h"

#include <array>
#include <atomic>
#include <limits>

#include "runtime/runtime.h"

namespace softnpu {
namespace {

thread_local int swapped_scopes = 0;

// One for each index that a device can have. They are never destroyed, since tensors point at them.
std::array<std::atomic<Allocator*>, std::numeric_limits<std::int8_t>::max() + 1> swapped_allocators;

}  // namespace

SwappedMemoryScope::SwappedMemoryScope() {
  ++swapped_scopes;
}

SwappedMemoryScope::~SwappedMemoryScope() {
  --swapped_scopes;
}

bool SwappedMemoryScope::is_active() {
  return swapped_scopes > 0;
}

Allocator& swapped_allocator(int device) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  std::atomic<Allocator*>& allocator = swapped_allocators.at(device);
  if (allocator == nullptr) {
    Runtime& runtime = Runtime::get();
    allocator = new Allocator(
        runtime.scheduler(), {.device = device, .capacity = runtime.pinned_allocator().capacity()});
  }
  return *allocator;
}

Allocator* swapped_allocator_if_used(int device) {
  const bool is_device = device >= 0 && device < std::ssize(swapped_allocators);
  return is_device ? swapped_allocators[device].load() : nullptr;
}

}  // namespace softnpu
