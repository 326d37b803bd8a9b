// Giving cached memory back to the device.

#include <algorithm>
#include <utility>

#include "runtime/allocator.h"

namespace softnpu {

void Allocator::empty_cache() {
  announce_call(/*allocates=*/false);
  std::unique_lock lock(mutex_);
  ++stats_.synchronizations;
  forget_dead_pools();
  std::vector<Position> uses;
  uses.reserve(pending_frees_.size());
  for (const auto& [stream, frees] : pending_frees_) uses.push_back({stream, frees.back().tasks});
  lock.unlock();
  for (const Position& use : uses) scheduler_.wait_until_reached(use);
  lock.lock();

  recycle_finished();
  release_unused([](const Block& /*block*/) { return true; });
  drop_unmapped_pages();
  return_unused_segments(lock);
}

void Allocator::release_cached(const Stream* stream) {
  const std::lock_guard lock(mutex_);
  release_unused([&](const Block& block) { return block.stream == stream; });
}

void Allocator::forget_dead_pools() {
  if (const auto dead = MemoryPool::destroyed(); std::exchange(dead_pools_seen_, dead) == dead)
    return;
  std::erase_if(held_by_graphs_, [&](Block* block) {
    std::erase_if(block->holders, [](const auto& pool) { return pool.expired(); });
    if (!block->holders.empty()) return false;
    reclaim_if_unused(*block);
    return true;
  });
  if (std::erase_if(graph_pools_, [](const auto& entry) { return entry.second.expired(); }) > 0) {
    recycle_finished();
    release_unused([](const Block& block) { return block.graph_pool != 0; });
  }
}

bool Allocator::is_unused_segment(const Block& block) const {
  return block.state == Block::State::kFree && !block.is_split() && !block.is_expandable &&
         !graph_pools_.contains(block.graph_pool);
}

bool Allocator::can_release_segment(const Block& block) const {
  return is_unused_segment(block) && !lent_segments_.contains(block.start);
}

std::vector<Block*> Allocator::cached_blocks(const Chooser& chosen) const {
  std::vector<Block*> blocks;
  std::ranges::copy_if(cache_, std::back_inserter(blocks),
                       [&](const Block* block) { return chosen(*block); });
  return blocks;
}

void Allocator::release_unused(const Chooser& chosen) {
  for (Block* block : cached_blocks(chosen)) {
    if (can_release_segment(*block)) {
      release_segment(*block);
    } else if (block->is_expandable && !graph_pools_.contains(block->graph_pool)) {
      unmap_pages(*block);
    }
  }
}

void Allocator::release_segment(Block& block) {
  if (!block.segment->has_pages()) bytes_without_pages_ -= block.size;
  remove_from_cache(block);
  stats_.reserved.remove(block.pool, block.size);
  ++stats_.device_frees;
  announce(MemoryEvent::Action::kSegmentFree, block);
  segments_.erase(segments_.find(block.start));
}

// Releases every large segment that has been unused for longer than the average, in rounds, until
// the reserved bytes are under the threshold. As upstream, it needs a memory fraction to be set.
void Allocator::collect_garbage() {
  if (!limit_ || config_.garbage_collection_threshold == 0) return;
  const double threshold = config_.garbage_collection_threshold * static_cast<double>(*limit_);
  while (static_cast<double>(occupied()) > threshold) {
    const std::vector<Block*> unused = cached_blocks([&](const Block& block) {
      return block.pool == Pool::kLarge && can_release_segment(block);
    });
    if (unused.empty()) return;
    std::uint64_t total = 0;
    for (const Block* block : unused) total += block->cached_at;
    for (Block* block : unused) {
      if (block->cached_at * unused.size() <= total) release_segment(*block);
    }
  }
}

// Releases the smallest unsplittable segment that makes room for the request, or else the largest
// ones until they do. Returns whether they did.
bool Allocator::release_oversize(const Block& wanted) {
  if (config_.max_split_size == AllocatorConfig::kUnlimited) return false;
  std::vector<Block*> oversize = cached_blocks([&](const Block& block) {
    return serves_alike(block, wanted) && block.size >= config_.max_split_size &&
           can_release_segment(block);
  });
  const auto fitting = std::ranges::lower_bound(oversize, wanted.size, {}, &Block::size);
  if (fitting != oversize.end()) oversize = {*fitting};
  std::size_t released = 0;
  for (; !oversize.empty() && released < wanted.size; oversize.pop_back()) {
    released += oversize.back()->size;
    release_segment(*oversize.back());
  }
  return released >= wanted.size;
}

}  // namespace softnpu
