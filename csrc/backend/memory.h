// The runtime's allocators, as PyTorch's.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include <cstddef>
#include <memory>

#include "runtime/allocator.h"

namespace at {
struct HostAllocator;
}

namespace softnpu {

c10::DeviceAllocator& device_allocator();
at::HostAllocator& pinned_allocator();

// Memory that is ordered by `stream`, on its device.
c10::DataPtr allocate_on(Stream& stream, std::size_t bytes);

// Fills what allocate_on just gave with NaN, if the checker is on.
void poison(const c10::DataPtr& data, Stream& stream);

// Points at the same memory without keeping it allocated, and remembers whose memory it was.
c10::DataPtr weak_pointer_to(const c10::DataPtr& data);

// An access with no footprint yet. Its segment is null unless this is device or pinned memory.
// Throws if the pointer does not own its device memory and the allocator has released it.
Access access_at(const c10::DataPtr& data);
bool is_pinned(const void* address);

// Keeps device or pinned memory from reuse until `stream` is done with it.
void record_stream(const c10::DataPtr& data, Stream& stream);
void erase_stream(const c10::DataPtr& data, const Stream& stream);

// A task that copies between device addresses.
void launch_memcpy(Stream& stream, void* target, const void* source, std::size_t bytes);

}  // namespace softnpu
