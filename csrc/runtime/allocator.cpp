#include "runtime/allocator.h"

#include <algorithm>
#include <new>
#include <tuple>
#include <utility>

#include "runtime/error.h"
#include "runtime/host_heap.h"
#include "runtime/observer.h"

namespace softnpu {
namespace {

// Source: Ascend/pytorch, torch_npu/csrc/core/npu/NPUAllocatorConfig.h.
constexpr std::size_t kMiB = std::size_t{1} << 20;
constexpr std::size_t kBlockUnit = 512;
constexpr std::size_t kLargestSmallBlock = kMiB;
constexpr std::size_t kSmallestOwnSegment = 10 * kMiB;
constexpr std::size_t kExbibyte = std::size_t{1} << 60;

thread_local std::shared_ptr<const MemoryPool> this_threads_pool;

using Action = MemoryEvent::Action;

}  // namespace

void* Block::address() const {
  return tagged(start, owner->device());
}

bool Allocator::BestFitOrder::operator()(const Block* left, const Block* right) const {
  const auto key = [](const Block* block) {
    return std::tie(block->graph_pool, block->stream, block->pool, block->size,
                    block->segment_number, block->start);
  };
  return key(left) < key(right);
}

bool Allocator::serves_alike(const Block& left, const Block& right) {
  return left.graph_pool == right.graph_pool && left.stream == right.stream &&
         left.pool == right.pool;
}

Block& Allocator::allocate(std::size_t bytes, const Stream* stream) {
  if (bytes >= kExbibyte) {
    throw OutOfMemory("NPU out of memory. Tried to allocate more than 1EB memory.");
  }
  announce_call(/*allocates=*/true);
  Block wanted = request_for(bytes, stream);
  if (Block* block = try_allocate(wanted)) return *block;
  empty_cache();
  announce_call(/*allocates=*/true);
  Block* block = try_allocate(wanted);

  const std::lock_guard lock(mutex_);
  ++stats_.retries;
  if (block != nullptr) return *block;
  ++stats_.out_of_memory_errors;
  announce(Action::kOutOfMemory, wanted);
  throw OutOfMemory(describe_failure(bytes));
}

void Allocator::free(Block& block) {
  announce_call(/*allocates=*/false);
  const std::lock_guard lock(mutex_);
  stats_.allocated.remove(block.pool, block.size);
  Observers::notify(&Observer::block_freed, block);
  if (DryRun* dry_run = scheduler_.dry_run()) dry_run->allocation_freed(*block.allocation);
  announce(Action::kFreeRequested, block);
  if (block.other_streams.empty() && block.holders.empty()) return recycle(block);
  block.state = Block::State::kAwaitingStreams;
  block.streams_behind = block.other_streams.size();
  for (Stream* stream : block.other_streams)
    pending_frees_[stream].push_back({stream->end().tasks, &block});
  std::erase_if(block.holders, [](const auto& pool) { return pool.expired(); });
  if (!block.holders.empty()) held_by_graphs_.push_back(&block);
  reclaim_if_unused(block);
}

void Allocator::record_stream(Block& block, Stream& stream) {
  const std::shared_ptr<const MemoryPool> pool = scheduler_.pool_of(stream);
  const std::lock_guard lock(mutex_);
  if (block.state != Block::State::kAllocated || block.stream == &stream) return;
  if (pool && (device() == kHost || block.graph_pool != 0)) {
    std::erase_if(block.holders,
                  [&](const auto& held) { return held.expired() || held.lock() == pool; });
    block.holders.emplace_back(pool);
    return;
  }
  if (std::ranges::count(block.other_streams, &stream) == 0) block.other_streams.push_back(&stream);
}

void Allocator::erase_stream(Block& block, const Stream& stream) {
  const std::lock_guard lock(mutex_);
  if (block.state == Block::State::kAllocated) std::erase(block.other_streams, &stream);
}

std::shared_ptr<const MemoryPool> Allocator::use_pool(std::shared_ptr<const MemoryPool> pool) {
  return std::exchange(this_threads_pool, std::move(pool));
}

Block* Allocator::find(const void* address) {
  const std::lock_guard lock(mutex_);
  return block_at(address);
}

Access Allocator::whole_block_at(const void* address) {
  const std::lock_guard lock(mutex_);
  const Block* block = block_at(address);
  if (block == nullptr) return {};
  const std::size_t bytes = block->state == Block::State::kFree ? block->size : block->requested;
  return {block->segment, block->allocation, {block->start, bytes}};
}

Access Allocator::access_at(const void* address) {
  const std::lock_guard lock(mutex_);
  const Block* block = block_at(address);
  return block != nullptr ? Access{block->segment, block->allocation} : Access{};
}

void Allocator::poison(const Block& block, Stream* stream) {
  Checker* checker = scheduler_.checker();
  if (checker == nullptr) return;
  if (scheduler_.dry_run() != nullptr && block.requested > DryRun::kLargestTensor) return;
  // Memory of no stream can be written through a pointer, which no task would announce.
  if (stream == nullptr) return checker->poison(*block.allocation, block.start, block.requested);
  // Captured memory is shared with the rest of the graph's pool, and is never fresh at a replay.
  if (stream->recorder == nullptr)
    checker->poison_before_first_use(*block.allocation, {block.start, block.requested});
}

Block* Allocator::borrow_segment(std::unique_lock<std::mutex>& lock, const Block& wanted,
                                 const SegmentSource& source) {
  const std::size_t size = segment_size_for(wanted.size);
  lock.unlock();
  void* address = source.allocate(size, device(), const_cast<Stream*>(wanted.stream));
  lock.lock();
  if (address == nullptr) return nullptr;
  Block* block = block_at(address);
  if (block == nullptr || block->address() != address || block->stream != nullptr ||
      block->state != Block::State::kAllocated || block->is_split() || block->size < size) {
    throw Error(ErrorCode::kNotSupported,
                "softnpu needs a pluggable allocator to return what a new aclrtMalloc of at least "
                "the ",
                size, " bytes returned on npu:", device(), ", but it returned ", address, ".");
  }
  stats_.allocated.remove(block->pool, block->size);
  stats_.active.remove(block->pool, block->size);
  stats_.requested.remove(block->pool, block->requested);
  announce(Action::kFreeRequested, *block);
  announce(Action::kFreeCompleted, *block);
  stats_.reserved.remove(block->pool, block->size);
  stats_.reserved.add(wanted.pool, block->size);
  block->stream = wanted.stream;
  block->pool = wanted.pool;
  block->graph_pool = wanted.graph_pool;
  lent_segments_[block->start] = source;
  return block;
}

void Allocator::return_unused_segments(std::unique_lock<std::mutex>& lock) {
  const auto is_unused = [&](const auto& lent) {
    return is_unused_segment(*segments_.at(lent.first));
  };
  while (true) {
    const auto found = std::ranges::find_if(lent_segments_, is_unused);
    if (found == lent_segments_.end()) return;
    Block& block = *segments_.at(found->first);
    const SegmentSource source = lent_segments_.extract(found).mapped();
    remove_from_cache(block);
    auto* stream = const_cast<Stream*>(std::exchange(block.stream, nullptr));
    block.graph_pool = 0;
    hand_out(block, block.size);
    lock.unlock();
    scheduler_.wait_until_reached(stream->end());  // Its queued tasks may still use the memory.
    source.free(block.address(), block.size, device(), stream);
    lock.lock();
  }
}

std::shared_ptr<const Segment> Allocator::lent_segment_at(const void* address) {
  const std::lock_guard lock(mutex_);
  const Block* block = block_at(address);
  const bool is_lent = block != nullptr && lent_segments_.contains(block->segment->base());
  return is_lent ? block->segment : nullptr;
}

void Allocator::set_has_pages(const void* address, bool has_pages) {
  const std::lock_guard lock(mutex_);
  const auto found = segments_.find(untagged(address));
  if (found == segments_.end())
    throw Error(ErrorCode::kBadPointer, "No segment of npu:", device(), " starts at ", address,
                ".");
  const Segment& segment = *found->second->segment;
  if (segment.has_pages() == has_pages) return;
  if (has_pages && occupied() + segment.size() > options_.capacity)
    throw OutOfMemory(describe_failure(segment.size() - options_.padding));
  bytes_without_pages_ += has_pages ? -segment.size() : segment.size();
  segment.set_has_pages(has_pages);
}

std::size_t Allocator::free_bytes() {
  const std::lock_guard lock(mutex_);
  forget_dead_pools();
  return options_.capacity - occupied();
}

void Allocator::set_limit(std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  limit_ = std::min(bytes, options_.capacity);
}

std::size_t Allocator::limit() {
  const std::lock_guard lock(mutex_);
  return limit_.value_or(options_.capacity);
}

void Allocator::set_expandable_segments(bool enabled) {
  const std::lock_guard lock(mutex_);
  config_.expandable_segments = enabled;
}

void Allocator::for_each_segment(const std::function<void(const Block&)>& visit) {
  const std::lock_guard lock(mutex_);
  forget_dead_pools();
  for (const auto& [base, first] : segments_) visit(*first);
}

MemoryStats Allocator::stats() {
  const std::lock_guard lock(mutex_);
  forget_dead_pools();
  return stats_;
}

void Allocator::reset_peak_stats() {
  const std::lock_guard lock(mutex_);
  stats_.for_each_counter([](Counter& counter) { counter.peak = counter.current; });
}

void Allocator::reset_accumulated_stats() {
  const std::lock_guard lock(mutex_);
  stats_.for_each_counter([](Counter& counter) { counter.allocated = counter.freed = 0; });
  stats_.retries = stats_.out_of_memory_errors = stats_.synchronizations = 0;
  stats_.device_allocations = stats_.device_frees = 0;
}

Block Allocator::request_for(std::size_t bytes, const Stream* stream) {
  Block wanted{.owner = this, .requested = bytes, .stream = stream};
  wanted.size = takes_whole_segment(wanted) ? round_up(bytes, kSegmentUnit) : rounded(bytes);
  wanted.pool = wanted.size <= kLargestSmallBlock ? Pool::kSmall : Pool::kLarge;
  // An out-of-memory error names these lines. Asking for one would slow a tiny operator.
  if (options_.is_device_memory && bytes >= std::min(kLargestSmallBlock, capacity() / 1024))
    wanted.site = user_site();
  return wanted;
}

bool Allocator::takes_whole_segment(const Block& wanted) const {
  return wanted.stream == nullptr && device() != kHost && wanted.requested >= kSegmentUnit;
}

Block* Allocator::try_allocate(Block& wanted) {
  auto graph_pool = wanted.stream != nullptr ? scheduler_.pool_of(*wanted.stream) : nullptr;
  if (!graph_pool && wanted.stream != nullptr) graph_pool = this_threads_pool;
  wanted.graph_pool = graph_pool ? graph_pool->id() : 0;
  std::unique_lock lock(mutex_);
  if (graph_pool) graph_pools_.try_emplace(graph_pool->id(), graph_pool);
  forget_dead_pools();
  recycle_finished();
  if (wanted.pool == Pool::kLarge) ++large_requests_;
  Block* block = takes_whole_segment(wanted) ? nullptr : take_cached(wanted);
  if (block == nullptr && graph_pool && graph_pool->source().allocate != nullptr) {
    block = borrow_segment(lock, wanted, graph_pool->source());
  } else if (block == nullptr) {
    collect_garbage();
    block = reserve_for(wanted);
    if (block == nullptr && release_oversize(wanted)) block = reserve_for(wanted);
  }
  if (block == nullptr) return nullptr;
  split(*block, wanted.size);
  block->site = wanted.site;
  hand_out(*block, wanted.requested);
  return block;
}

void Allocator::hand_out(Block& block, std::size_t bytes) {
  block.state = Block::State::kAllocated;
  block.requested = bytes;
  if (scheduler_.dry_run() != nullptr)
    block.allocation =
        std::make_shared<Allocation>(Allocation{.in_graph_pool = block.graph_pool != 0});
  Observers::notify(&Observer::block_allocated, block);
  stats_.allocated.add(block.pool, block.size);
  stats_.active.add(block.pool, block.size);
  stats_.requested.add(block.pool, bytes);
  announce(Action::kAlloc, block);
}

Block* Allocator::take_cached(Block& wanted) {
  auto best = cache_.lower_bound(&wanted);
  if (!config_.expandable_segments) {
    while (best != cache_.end() && (*best)->is_expandable && serves_alike(**best, wanted)) ++best;
  }
  if (best == cache_.end() || !serves_alike(**best, wanted)) return nullptr;
  Block* block = (*best)->is_expandable ? *prefer_enclosed(best) : *best;
  const bool wastes = wanted.size < config_.max_split_size
                          ? block->size >= config_.max_split_size
                          : block->size >= wanted.size + config_.max_non_split_rounding;
  if (wastes) return nullptr;
  remove_from_cache(*block);
  return block;
}

// Takes more of the device's memory, and returns a block that is in no cache.
Block* Allocator::reserve_for(const Block& wanted) {
  if (config_.expandable_segments && wanted.stream != nullptr) return expand_for(wanted);
  const std::size_t size =
      takes_whole_segment(wanted) ? wanted.size : segment_size_for(wanted.size);
  Block* block = fits(size) ? new_segment(wanted, size) : nullptr;
  if (block == nullptr) return nullptr;
  stats_.reserved.add(wanted.pool, size);
  ++stats_.device_allocations;
  note_reserved(size);
  announce(Action::kSegmentAlloc, *block);
  return block;
}

Block* Allocator::new_segment(const Block& wanted, std::size_t size) {
  std::shared_ptr<const Segment> segment;
  try {
    segment =
        std::make_shared<const Segment>(size, options_.device, scheduler_.dry_run() != nullptr);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
  auto& first = segments_[segment->base()];
  first = std::make_unique<Block>(Block{.owner = this,
                                        .segment = segment,
                                        .segment_number = ++segments_made_,
                                        .start = segment->base(),
                                        .size = size,
                                        .stream = wanted.stream,
                                        .pool = wanted.pool,
                                        .graph_pool = wanted.graph_pool});
  return first.get();
}

// Cuts the block down to `size` if the rest could serve another request.
void Allocator::split(Block& block, std::size_t size) {
  const std::size_t rest = block.size - size;
  const bool is_useful = block.pool == Pool::kSmall || block.is_expandable
                             ? rest >= kBlockUnit
                             : rest > kLargestSmallBlock && size < config_.max_split_size;
  if (is_useful) add_to_cache(cut(block, size, Block::State::kFree));
}

Block& Allocator::cut(Block& block, std::size_t size, Block::State state) {
  block.next = std::make_unique<Block>(Block{.owner = this,
                                             .segment = block.segment,
                                             .segment_number = block.segment_number,
                                             .is_expandable = block.is_expandable,
                                             .start = block.start + size,
                                             .size = block.size - size,
                                             .stream = block.stream,
                                             .pool = block.pool,
                                             .graph_pool = block.graph_pool,
                                             .state = state,
                                             .previous = &block,
                                             .next = std::move(block.next)});
  block.size = size;
  Block& rest = *block.next;
  if (rest.next) rest.next->previous = &rest;
  if (rest.is_expandable) expandable_blocks_[rest.start] = &rest;
  return rest;
}

void Allocator::absorb_next(Block& block) {
  if (block.is_expandable) expandable_blocks_.erase(block.next->start);
  block.size += block.next->size;
  block.next = std::move(block.next->next);
  if (block.next) block.next->previous = &block;
}

void Allocator::recycle(Block& block) {
  stats_.active.remove(block.pool, block.size);
  stats_.requested.remove(block.pool, block.requested);
  announce(Action::kFreeCompleted, block);
  block.other_streams.clear();
  join_and_cache(block);
}

Block& Allocator::join_and_cache(Block& block) {
  Block* joined = &block;
  block.state = Block::State::kFree;
  if (block.next && block.next->state == Block::State::kFree) {
    remove_from_cache(*block.next);
    absorb_next(block);
  }
  if (block.previous != nullptr && block.previous->state == Block::State::kFree) {
    joined = block.previous;
    remove_from_cache(*joined);
    absorb_next(*joined);
  }
  add_to_cache(*joined);
  return *joined;
}

void Allocator::recycle_finished() {
  for (auto at = pending_frees_.begin(); at != pending_frees_.end();) {
    auto& [stream, frees] = *at;
    for (; !frees.empty() && stream->reached(frees.front().tasks); frees.pop_front()) {
      --frees.front().block->streams_behind;
      reclaim_if_unused(*frees.front().block);
    }
    at = frees.empty() ? pending_frees_.erase(at) : std::next(at);
  }
}

void Allocator::reclaim_if_unused(Block& block) {
  if (block.streams_behind > 0 || !block.holders.empty()) return;
  Observers::notify(&Observer::block_reclaimed, block);
  recycle(block);
}

void Allocator::add_to_cache(Block& block) {
  block.cached_at = large_requests_;
  cache_.insert(&block);
  if (block.is_split() && !block.is_expandable) stats_.inactive_split.add(block.pool, block.size);
}

void Allocator::remove_from_cache(Block& block) {
  cache_.erase(&block);
  if (block.is_split() && !block.is_expandable)
    stats_.inactive_split.remove(block.pool, block.size);
}

Block* Allocator::block_at(const void* address) {
  if (device_of(address) != options_.device) return nullptr;
  const auto after = segments_.upper_bound(untagged(address));
  if (after == segments_.begin()) return nullptr;
  Block* block = std::prev(after)->second.get();
  if (untagged(address) >= block->start + block->segment->size()) return nullptr;
  if (block->is_expandable) {
    block = std::prev(expandable_blocks_.upper_bound(untagged(address)))->second;
    return block->state == Block::State::kUnmapped ? nullptr : block;
  }
  while (untagged(address) >= block->start + block->size) block = block->next.get();
  return block;
}

std::size_t Allocator::rounded(std::size_t bytes) const {
  return round_up(bytes + options_.padding, kBlockUnit);
}

std::size_t Allocator::occupied() const {
  return static_cast<std::size_t>(stats_.reserved.bytes.all.current) - bytes_without_pages_;
}

std::size_t Allocator::segment_size_for(std::size_t block_size) const {
  const bool shares = block_size > kLargestSmallBlock && block_size < kSmallestOwnSegment;
  return shares ? config_.large_segment_size : round_up(block_size, kSegmentUnit);
}

bool Allocator::fits(std::size_t more_bytes) const {
  return occupied() + more_bytes <= limit_.value_or(options_.capacity);
}

void Allocator::announce_call(bool allocates) const {
  if (options_.is_device_memory) Observers::notify(&Observer::allocator_called, allocates);
}

void Allocator::announce(Action action, const Block& block) const {
  if (!Observers::any() || !options_.is_device_memory) return;
  Observers::notify(&Observer::memory_changed,
                    MemoryEvent{action, block, stats_, options_.capacity - occupied()});
}

}  // namespace softnpu
