// Mapped memory, and the tag that makes a device address fault when the host dereferences it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace softnpu {

// Stands for the host where a device index is expected.
inline constexpr int kHost = -1;

// The tag sits in bits 48 to 55. No mapping is made that high. The byte above would not do: Arm
// ignores it in a load or store, and host pointers may carry a tag of their own there.
inline constexpr int kTagShift = 48;
inline constexpr std::uintptr_t kFirstDeviceTag = 0x12;

// NOLINTBEGIN(performance-no-int-to-ptr): changing an address's bits is the point.
inline void* tagged(void* host, int device) {
  if (device == kHost) return host;
  const std::uintptr_t tag = kFirstDeviceTag + static_cast<std::uintptr_t>(device);
  return reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(host) | tag << kTagShift);
}

inline std::byte* untagged(const void* address) {
  constexpr std::uintptr_t kAddressBits = (std::uintptr_t{1} << kTagShift) - 1;
  return reinterpret_cast<std::byte*>(reinterpret_cast<std::uintptr_t>(address) & kAddressBits);
}
// NOLINTEND(performance-no-int-to-ptr)

inline int device_of(const void* address) {
  const std::uintptr_t tag = reinterpret_cast<std::uintptr_t>(address) >> kTagShift & 0xff;
  return tag < kFirstDeviceTag ? kHost : static_cast<int>(tag - kFirstDeviceTag);
}

// Gives whole pages back to the host. They read as zeros afterwards.
void drop_pages(std::byte* start, std::size_t bytes);

// One mapping. The allocator and every queued task that touches it share ownership, so emptying
// the cache never unmaps memory under a task.
class Segment {
 public:
  // Throws std::bad_alloc if the host refuses.
  // A sparse segment is for a dry run, which touches a few pages here and there.
  Segment(std::size_t size, int device, bool is_sparse = false);
  ~Segment();
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;

  std::byte* base() const { return base_; }
  std::size_t size() const { return size_; }

  // Without its pages a segment keeps its addresses but loses its contents, and a task that touches
  // it faults.
  bool has_pages() const { return has_pages_; }
  void set_has_pages(bool has_pages) const;

 private:
  std::byte* base_;
  std::size_t size_;
  mutable std::atomic<bool> has_pages_ = true;
};

}  // namespace softnpu
