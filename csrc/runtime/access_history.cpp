#include "runtime/access_history.h"

#include <algorithm>
#include <bit>

namespace softnpu {
namespace {

std::size_t weight_of(const PastAccess& access) {
  return std::min(1 + access.footprint.offsets.size() / 16, AccessHistory::kCapacity / 4);
}

}  // namespace

void AccessHistory::add(PastAccess access) {
  if (weight_ >= kCapacity) {
    for (auto& [bound, entries] : classes_) {
      std::erase_if(entries, [&](const auto& entry) {
        const bool old = added_ - entry.second.added_at > kCapacity / 2;
        if (old) weight_ -= weight_of(entry.second.access);
        return old;
      });
    }
  }
  weight_ += weight_of(access);
  added_ += weight_of(access);
  const std::int64_t extent = access.footprint.extent();
  const auto start = reinterpret_cast<std::uintptr_t>(access.footprint.start);
  classes_[std::bit_ceil(static_cast<std::uint64_t>(extent))].emplace(
      start, Entry{std::move(access), extent, added_});
}

void AccessHistory::visit(const std::byte* start, std::int64_t extent,
                          const std::function<bool(const PastAccess&)>& drop) {
  const auto first = reinterpret_cast<std::uintptr_t>(start);
  for (auto& [bound, entries] : classes_) {
    for (auto at = entries.lower_bound(first - std::min(first, bound));
         at != entries.end() && at->first < first + extent;) {
      const PastAccess& access = at->second.access;
      if (at->first + at->second.extent > first && (access.segment.expired() || drop(access))) {
        weight_ -= weight_of(access);
        at = entries.erase(at);
      } else {
        ++at;
      }
    }
  }
}

}  // namespace softnpu
