// Expandable segments. Each is a range of addresses longer than the device's memory, and only the
// pages that blocks need count as reserved. Freed neighbours therefore join, whatever their sizes.
// Source: Ascend/pytorch, torch_npu/csrc/core/npu/NPUCachingAllocator.cpp.

#include <algorithm>
#include <tuple>

#include "runtime/allocator.h"
#include "runtime/host_heap.h"

namespace softnpu {
namespace {

// Keeps the segments of many streams within the host's address space.
constexpr std::size_t kLongestRange = std::size_t{1} << 40;

bool has_room(const Block* block, std::size_t bytes) {
  std::size_t found = 0;
  for (; block != nullptr && found < bytes; block = block->next.get()) {
    if (block->state != Block::State::kFree && block->state != Block::State::kUnmapped) break;
    found += block->size;
  }
  return found >= bytes;
}

}  // namespace

bool Allocator::AddressOrder::operator()(const Block* left, const Block* right) const {
  return std::tie(left->segment_number, left->start) <
         std::tie(right->segment_number, right->start);
}

std::size_t Allocator::page_size(Pool pool) const {
  return pool == Pool::kSmall ? kSegmentUnit : config_.large_page_size;
}

Block* Allocator::expand_for(const Block& wanted) {
  if (wanted.size > options_.capacity) return nullptr;
  Block* block = find_room(wanted);
  if (block != nullptr && block->state == Block::State::kUnmapped)
    block = map_pages(*block, wanted.size);
  while (block != nullptr && block->size < wanted.size)
    block = map_pages(*block->next, wanted.size - block->size);
  if (block != nullptr) remove_from_cache(*block);
  return block;
}

// The first block of the lowest run of free and unmapped ones that is long enough.
Block* Allocator::find_room(const Block& wanted) {
  for (Block* gap : unmapped_) {
    if (!serves_alike(*gap, wanted)) continue;
    const bool follows_free =
        gap->previous != nullptr && gap->previous->state == Block::State::kFree;
    Block* first = follows_free ? gap->previous : gap;
    if (has_room(first, wanted.size)) return first;
  }
  const std::size_t range = std::min(options_.capacity + options_.capacity / 8, kLongestRange);
  Block* first =
      new_segment(wanted, round_up(std::max(range, wanted.size), page_size(wanted.pool)));
  if (first == nullptr) return nullptr;
  first->is_expandable = true;
  first->state = Block::State::kUnmapped;
  unmapped_.insert(first);
  expandable_blocks_[first->start] = first;
  return first;
}

// Maps the front of the gap, and returns the cached block that this becomes part of.
Block* Allocator::map_pages(Block& gap, std::size_t bytes) {
  const std::size_t size = std::min(gap.size, round_up(bytes, page_size(gap.pool)));
  if (!fits(size)) return nullptr;
  unmapped_.erase(&gap);
  if (size < gap.size) unmapped_.insert(&cut(gap, size, Block::State::kUnmapped));
  stats_.reserved.bytes.add(gap.pool, static_cast<std::int64_t>(size));
  ++stats_.device_allocations;
  note_reserved(size);
  announce(MemoryEvent::Action::kSegmentMap, gap);
  return &join_and_cache(gap);
}

// Unmaps the pages that lie wholly within a cached block.
void Allocator::unmap_pages(Block& cached) {
  const std::size_t page = page_size(cached.pool);
  const auto offset = static_cast<std::size_t>(cached.start - cached.segment->base());
  const std::size_t lead = round_up(offset, page) - offset;
  if (cached.size < lead + page) return;
  const std::size_t size = (cached.size - lead) / page * page;

  remove_from_cache(cached);
  Block* gap = &cached;
  if (lead > 0) {
    gap = &cut(cached, lead, Block::State::kFree);
    add_to_cache(cached);
  }
  if (size < gap->size) add_to_cache(cut(*gap, size, Block::State::kFree));
  gap->state = Block::State::kUnmapped;
  stats_.reserved.bytes.add(gap->pool, -static_cast<std::int64_t>(size));
  ++stats_.device_frees;
  announce(MemoryEvent::Action::kSegmentUnmap, *gap);

  if (gap->next && unmapped_.erase(gap->next.get()) > 0) absorb_next(*gap);
  if (gap->previous != nullptr && unmapped_.erase(gap->previous) > 0) {
    gap = gap->previous;
    absorb_next(*gap);
  }
  if (gap->is_split()) return void(unmapped_.insert(gap));
  expandable_blocks_.erase(gap->start);
  segments_.erase(segments_.find(gap->start));
}

// The host keeps the pages for as long as a queued task might still use them.
void Allocator::drop_unmapped_pages() {
  if (unmapped_.empty() || !scheduler_.is_idle()) return;
  for (const Block* gap : unmapped_) drop_pages(gap->start, gap->size);
}

// Of the cached blocks from `best` on, the first that is not the growing end of a segment.
Allocator::Cache::iterator Allocator::prefer_enclosed(Cache::iterator best) {
  const auto reach = [](const Block& block) {
    const bool can_grow = block.next && block.next->state == Block::State::kUnmapped;
    return block.size + (can_grow ? block.next->size : 0);
  };
  for (auto next = std::next(best);
       next != cache_.end() && serves_alike(**next, **best) && reach(**next) < reach(**best);
       ++next) {
    best = next;
  }
  return best;
}

}  // namespace softnpu
