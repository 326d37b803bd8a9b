// An allocator's counters, under the vendor's names.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace softnpu {

enum class Pool { kSmall, kLarge };

struct Counter {
  std::int64_t current = 0;
  std::int64_t peak = 0;
  std::int64_t allocated = 0;  // The sum of all rises.
  std::int64_t freed = 0;      // The sum of all falls.

  void add(std::int64_t amount) {
    current += amount;
    peak = std::max(peak, current);
    if (amount > 0) {
      allocated += amount;
    } else {
      freed -= amount;
    }
  }
};

struct PoolCounters {
  Counter all;
  Counter small_pool;
  Counter large_pool;

  void add(Pool pool, std::int64_t amount) {
    all.add(amount);
    (pool == Pool::kSmall ? small_pool : large_pool).add(amount);
  }
};

// How many there are of something, and their total size.
struct Usage {
  PoolCounters count;
  PoolCounters bytes;

  void add(Pool pool, std::size_t size) {
    count.add(pool, 1);
    bytes.add(pool, static_cast<std::int64_t>(size));
  }
  void remove(Pool pool, std::size_t size) {
    count.add(pool, -1);
    bytes.add(pool, -static_cast<std::int64_t>(size));
  }
};

struct MemoryStats {
  Usage allocated;       // Blocks that a client holds.
  Usage requested;       // Active blocks, at the sizes that were asked for.
  Usage active;          // Allocated, or freed while another stream may still use them.
  Usage inactive_split;  // Free blocks in a segment that cannot be released.
  Usage reserved;        // Segments.
  std::int64_t device_allocations = 0;  // Of segments, and of pages for expandable ones.
  std::int64_t device_frees = 0;
  std::int64_t retries = 0;
  std::int64_t out_of_memory_errors = 0;
  std::int64_t synchronizations = 0;

  template <typename Visitor>
  void for_each_counter(Visitor visit) {
    for (Usage* usage : {&allocated, &requested, &active, &inactive_split, &reserved}) {
      for (PoolCounters* pools : {&usage->count, &usage->bytes}) {
        for (Counter* counter : {&pools->all, &pools->small_pool, &pools->large_pool}) {
          visit(*counter);
        }
      }
    }
  }
};

}  // namespace softnpu
