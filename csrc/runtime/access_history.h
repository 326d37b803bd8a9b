// Past accesses that a later one could race with, findable by address. Not thread-safe.
#pragma once

#include <functional>
#include <map>
#include <string_view>

#include "runtime/access.h"

namespace softnpu {

class Stream;

struct PastAccess {
  Footprint footprint;
  Access::Mode mode;
  std::weak_ptr<const Segment> segment;
  std::shared_ptr<const Allocation> allocation;
  const Stream* stream;  // Null for the host.
  std::size_t actor;
  std::uint64_t step;
  std::string_view task;
  const char* site;
};

class AccessHistory {
 public:
  // Past this many, the older half is forgotten. Sixteen offsets count as one access.
  static constexpr std::size_t kCapacity = std::size_t{1} << 16;

  void add(PastAccess access);
  // Shows `drop` each access whose bounds meet the range, and forgets those that it accepts.
  void visit(const std::byte* start, std::int64_t extent,
             const std::function<bool(const PastAccess&)>& drop);
  std::size_t size() const { return weight_; }

 private:
  struct Entry {
    PastAccess access;
    std::int64_t extent;
    std::uint64_t added_at;
  };

  // Keyed by a power of two that bounds the extents within, which bounds how far back to look.
  std::map<std::uint64_t, std::multimap<std::uintptr_t, Entry>> classes_;
  std::size_t weight_ = 0;
  std::uint64_t added_ = 0;
};

}  // namespace softnpu
