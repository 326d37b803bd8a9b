// The memory that a task touches, exactly.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/byte_ranges.h"
#include "runtime/segment.h"
#include "runtime/vector_clock.h"

namespace softnpu {

// One life of a block, from its allocation to its free. Only the checker and dry runs have these,
// and each guards its own fields.
struct Allocation {
  // On the checker's sequence of launches, allocations and frees.
  std::uint64_t allocated_at = 0;
  std::uint64_t freed_at = 0;  // 0 while it lives.
  bool in_graph_pool = false;
  bool held_by_graphs = false;  // A graph that used it kept it from reuse when it was freed.
  bool touched = false;
  std::span<std::byte> to_poison;  // To be filled with NaN before a task first uses the allocation.
  VectorClock awaited;  // The work that the allocator waits for before it reuses the memory.

  // For a dry run.
  ByteRanges made_up;
  std::optional<std::size_t> computed_bytes = 0;  // Its share of the budget, until it is freed.
};

// The bytes of a strided view, or of the rows that an index picks from one: `bytes` from `start`,
// repeated along each of `repeats`, and all that again at each of `offsets` if there are any.
struct Footprint {
  struct Repeat {
    std::int64_t count;
    std::int64_t stride_bytes;
    bool operator==(const Repeat& other) const = default;
  };

  // The distance from `start` to just past the last byte.
  std::int64_t extent() const;
  bool overlaps(const Footprint& other) const;
  // Whether all of `other` lies in this. It only recognises the simple cases.
  bool covers(const Footprint& other) const;

  const std::byte* start = nullptr;
  std::size_t bytes = 0;
  std::vector<Repeat> repeats;        // By rising stride.
  std::vector<std::int64_t> offsets;  // Rising, from 0.
};

struct Access {
  enum class Mode { kRead, kWrite };

  // Keeps the memory mapped, though it may be freed and reused. Null for pageable host memory.
  std::shared_ptr<const Segment> segment;
  std::shared_ptr<Allocation> allocation;  // Null without the checker or a dry run.
  Footprint footprint;
  Mode mode = Mode::kRead;
};

}  // namespace softnpu
