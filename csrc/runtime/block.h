// A piece of a segment, as the caching allocator keeps it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/access.h"
#include "runtime/memory_stats.h"
#include "runtime/recorder.h"
#include "runtime/site.h"

namespace softnpu {

class Allocator;

inline std::size_t round_up(std::size_t size, std::size_t unit) {
  return (size + unit - 1) / unit * unit;
}

// While a client holds it, `owner`, `segment` and `start` do not change.
struct Block {
  enum class State {
    kFree,
    kAllocated,
    kAwaitingStreams,
    kUnmapped,  // Addresses of an expandable segment, which take none of the device's memory.
  };

  // The address that clients see, which is tagged unless this is host memory.
  void* address() const;
  bool is_split() const { return previous != nullptr || next != nullptr; }

  Allocator* owner = nullptr;
  std::shared_ptr<const Segment> segment;
  // Counts the allocator's segments. Unlike their addresses, it is the same in every run.
  std::uint64_t segment_number = 0;
  bool is_expandable = false;
  std::byte* start = nullptr;
  std::size_t size = 0;
  std::size_t requested = 0;
  const Stream* stream = nullptr;
  Pool pool = Pool::kSmall;
  std::uint64_t graph_pool = 0;  // The id of its MemoryPool, or 0 if it is in none.
  State state = State::kFree;
  const Site* site = nullptr;          // Where it was allocated, unless it is small.
  std::uint64_t cached_at = 0;         // The number of large requests before it was last freed.
  std::vector<Stream*> other_streams;  // Those that record_stream has named.
  std::size_t streams_behind = 0;      // After its free: how many of them may still use it.
  std::vector<std::weak_ptr<const MemoryPool>> holders;  // The pools of the graphs that use it.
  std::shared_ptr<Allocation> allocation;  // The latest, under the checker or in a dry run.
  Block* previous = nullptr;
  std::unique_ptr<Block> next;
};

// One change in a device's memory.
struct MemoryEvent {
  // As in the traces of PyTorch's memory snapshots.
  enum class Action {
    kAlloc,
    kFreeRequested,
    kFreeCompleted,
    kSegmentAlloc,
    kSegmentFree,
    kSegmentMap,
    kSegmentUnmap,
    kOutOfMemory,  // The block then holds only what was asked for.
  };

  Action action;
  const Block& block;
  const MemoryStats& stats;  // After the change.
  std::size_t free_bytes;
};

}  // namespace softnpu
