// A set of addresses, kept as the fewest ranges.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>

namespace softnpu {

// Each range runs from `begin` to just before `end`.
class ByteRanges {
 public:
  using Address = const std::byte*;

  bool overlaps(Address begin, Address end) const {
    const auto first = begin_by_end_.upper_bound(begin);
    return begin < end && first != begin_by_end_.end() && first->second < end;
  }

  void add(Address begin, Address end) {
    if (begin >= end) return;
    for (auto at = begin_by_end_.lower_bound(begin); at != begin_by_end_.end() && at->second <= end;
         at = begin_by_end_.erase(at)) {
      begin = std::min(begin, at->second);
      end = std::max(end, at->first);
    }
    begin_by_end_[end] = begin;
  }

  void remove(Address begin, Address end) {
    while (overlaps(begin, end)) {
      const auto range = begin_by_end_.extract(begin_by_end_.upper_bound(begin));
      add(range.mapped(), begin);
      add(end, range.key());
    }
  }

 private:
  std::map<Address, Address> begin_by_end_;
};

}  // namespace softnpu
