#include "runtime/access_history.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace softnpu {
namespace {

constexpr std::size_t kPiecesPerAccess = 16;
// Up to this many unordered accesses are compared one by one, without the index.
constexpr std::size_t kFewAccesses = 32;
// How many accesses that turn out to be still needed the search for redundant ones may pass.
constexpr int kMostKept = 8;
constexpr std::size_t kMostPieces = 512;

std::uintptr_t address_of(const Footprint& footprint) {
  return reinterpret_cast<std::uintptr_t>(footprint.start);
}

// Ranges of equal length, in rising order, that together contain a footprint.
struct Pieces {
  std::vector<std::uintptr_t> starts;
  std::uint64_t length;
};

// Cuts along the offsets and then along the repeats, outermost first, while the pieces stay few.
// Without that, all the columns of a matrix would look as if they overlapped.
Pieces pieces_of(const Footprint& footprint) {
  Pieces pieces{{address_of(footprint)}, static_cast<std::uint64_t>(footprint.extent())};
  if (footprint.offsets.size() > kMostPieces) return pieces;
  if (!footprint.offsets.empty()) {
    pieces.starts.clear();
    for (const std::int64_t offset : footprint.offsets)
      pieces.starts.push_back(address_of(footprint) + offset);
    pieces.length -= footprint.offsets.back();
  }
  // NOLINTNEXTLINE(modernize-loop-convert): clang 14 cannot compile std::views::reverse.
  for (auto repeat = footprint.repeats.rbegin(); repeat != footprint.repeats.rend(); ++repeat) {
    if (pieces.starts.size() * repeat->count > kMostPieces) break;
    for (const std::uintptr_t start : std::exchange(pieces.starts, {})) {
      for (std::int64_t index = 0; index < repeat->count; ++index)
        pieces.starts.push_back(start + index * repeat->stride_bytes);
    }
    pieces.length -= (repeat->count - 1) * repeat->stride_bytes;
  }
  std::ranges::sort(pieces.starts);
  return pieces;
}

}  // namespace

void AccessHistory::add(PastAccess access) {
  forget_covered_by(access);
  const std::size_t weight =
      std::min(1 + access.footprint.offsets.size() / kPiecesPerAccess, kCapacity / 4);
  if (weight_ + weight > kCapacity) {
    while (weight_ > kCapacity / 2) erase(entries_.begin());
  }
  weight_ += weight;
  const auto entry = entries_.insert(entries_.end(), {std::move(access), ++added_, weight});
  entry->by_start = by_start_.emplace(address_of(entry->access.footprint), entry);
}

// Whatever would race with an earlier access that this one covers races with this one too, unless
// the earlier one wrote and this one only reads.
void AccessHistory::forget_covered_by(const PastAccess& access) {
  const std::uintptr_t start = address_of(access.footprint);
  const std::uintptr_t end = start + access.footprint.bytes;
  int kept = 0;
  for (auto at = by_start_.lower_bound(start);
       at != by_start_.end() && at->first < end && kept < kMostKept; ++examined_) {
    const Entries::iterator entry = (at++)->second;
    const PastAccess& past = entry->access;
    if ((access.mode == Access::Mode::kWrite || past.mode == Access::Mode::kRead) &&
        access.footprint.covers(past.footprint)) {
      erase(entry);
    } else {
      ++kept;
    }
  }
}

void AccessHistory::visit(const Footprint& footprint, std::uint64_t after_step,
                          const std::function<bool(PastAccess&)>& forget) {
  std::vector<Entries::iterator> candidates;
  for (auto entry = entries_.end();
       entry != entries_.begin() && (--entry)->access.step > after_step; ++examined_) {
    if (candidates.size() == kFewAccesses) {
      candidates = find_by_address(footprint);
      break;
    }
    candidates.push_back(entry);
  }
  for (const Entries::iterator entry : candidates) {
    PastAccess& past = entry->access;
    // Once a segment is unmapped, its addresses can come back as unrelated memory.
    if (past.segment.expired() || (past.step > after_step && forget(past))) erase(entry);
  }
}

void AccessHistory::forget_until(std::uint64_t step) {
  while (!entries_.empty() && entries_.front().access.step <= step) erase(entries_.begin());
}

void AccessHistory::index_new_entries() {
  for (auto entry = entries_.end(); entry != entries_.begin() && (--entry)->piece_index == nullptr;
       ++examined_) {
    const Pieces pieces = pieces_of(entry->access.footprint);
    entry->piece_index = &pieces_by_length_[std::bit_ceil(pieces.length)];
    for (const std::uintptr_t start : pieces.starts)
      entry->pieces.push_back(entry->piece_index->emplace(start, entry));
    const std::size_t weight = std::max(entry->weight, 1 + pieces.starts.size() / kPiecesPerAccess);
    weight_ += weight - std::exchange(entry->weight, weight);
  }
}

// Newest first, as visit() orders them when it needs no index.
std::vector<AccessHistory::Entries::iterator> AccessHistory::find_by_address(
    const Footprint& footprint) {
  index_new_entries();
  const Pieces wanted = pieces_of(footprint);
  std::vector<Entries::iterator> found;
  for (auto& [longest, index] : pieces_by_length_) {
    std::uintptr_t searched_until = 0;
    for (const std::uintptr_t start : wanted.starts) {
      // The pieces rise, so no stretch of the index has to be read twice.
      const std::uintptr_t from = std::max(start - std::min(start, longest - 1), searched_until);
      searched_until = start + wanted.length;
      for (auto at = index.lower_bound(from); at != index.end() && at->first < searched_until; ++at)
        found.push_back(at->second);
    }
  }
  examined_ += found.size();
  std::ranges::sort(found, std::greater(), [](const auto& entry) { return entry->number; });
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

void AccessHistory::erase(Entries::iterator entry) {
  for (const ByAddress::iterator piece : entry->pieces) entry->piece_index->erase(piece);
  by_start_.erase(entry->by_start);
  weight_ -= entry->weight;
  entries_.erase(entry);
}

}  // namespace softnpu
