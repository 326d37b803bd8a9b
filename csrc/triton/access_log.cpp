#include "triton/access_log.h"

#include <algorithm>

namespace softnpu::triton {

void AccessLog::Ranges::add(Range range) {
  if (!ranges_.empty() && ranges_.back().end == range.begin) {
    ranges_.back().end = range.end;
    return;
  }
  ranges_.push_back(range);
  // Keeps the memory in proportion to the distinct ranges, however often each is touched.
  if (ranges_.size() > 2 * size_when_joined_ + 1024) joined();
}

const std::vector<AccessLog::Range>& AccessLog::Ranges::joined() {
  std::ranges::sort(ranges_);
  std::size_t kept = 0;
  for (const Range range : ranges_) {
    if (kept > 0 && range.begin <= ranges_[kept - 1].end) {
      ranges_[kept - 1].end = std::max(ranges_[kept - 1].end, range.end);
    } else {
      ranges_[kept++] = range;
    }
  }
  ranges_.resize(size_when_joined_ = kept);
  return ranges_;
}

std::optional<AccessLog::Conflict> AccessLog::note_store(Index program, Range range,
                                                         const std::byte* before,
                                                         const std::byte* after) {
  auto next = stores_.upper_bound(range.begin);
  if (next != stores_.begin() && std::prev(next)->second.end > range.begin) --next;
  for (std::uint64_t at = range.begin; at < range.end;) {
    if (next == stores_.end() || next->first > at) {
      const std::uint64_t end =
          next == stores_.end() ? range.end : std::min(range.end, next->first);
      stores_.emplace_hint(next, at, Stored{end, program});
      at = end;
      continue;
    }
    const auto [end, owner] = (next++)->second;
    if (owner == program) at = end;
    for (; at < std::min(range.end, end); ++at) {
      if (before[at - range.begin] != after[at - range.begin]) return Conflict{at, owner};
    }
  }
  return std::nullopt;
}

}  // namespace softnpu::triton
