// The memory that a task touches, exactly.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/segment.h"

namespace softnpu {

// One life of a block, from its allocation to its free. They exist only for the checker.
struct Allocation {
  bool in_graph_pool = false;
  std::atomic<bool> touched = false;
  std::atomic<std::uint64_t> freed_at = 0;  // On the checker's count of launches; 0 while it lives.
};

// Runs of bytes: `bytes` from `start`, repeated along each of `repeats`, and all that again at each
// of `offsets` if there are any.
struct Footprint {
  struct Repeat {
    std::int64_t count;
    std::int64_t stride_bytes;
    bool operator==(const Repeat& other) const = default;
  };

  // From `start` to past the last byte.
  std::int64_t extent() const;
  bool overlaps(const Footprint& other) const;
  // May say no where the answer is yes.
  bool covers(const Footprint& other) const;

  const std::byte* start = nullptr;
  std::size_t bytes = 0;
  std::vector<Repeat> repeats;        // By rising stride.
  std::vector<std::int64_t> offsets;  // Rising, from 0.
};

struct Access {
  enum class Mode { kRead, kWrite };

  // Keeps the memory mapped, not allocated. Null for pageable host memory.
  std::shared_ptr<const Segment> segment;
  std::shared_ptr<Allocation> allocation;
  Footprint footprint;
  Mode mode = Mode::kRead;
};

}  // namespace softnpu
