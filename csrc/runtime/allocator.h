// The caching allocator, with the vendor's size classes. There is one a device and one for pinned
// host memory. Every method may be called from any thread.
//
// A freed block is at once reusable by the stream that allocated it, even if tasks that use it are
// still queued: they run before the new owner's. Use on any other stream must be declared with
// record_stream, or the memory really is reused under it, as on the chip.
//
// A stream that is being captured allocates in its graph's pool. If record_stream names such a
// stream for a pinned or a pooled block, the block is not reused for as long as that pool lives,
// since any replay may use it.
//
// Memory of no stream is the C API's. A large block of it is a whole segment, which a pluggable
// allocator can lend to a pool. It is split and cached like any other until the pool has gone.
#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/allocator_config.h"
#include "runtime/block.h"
#include "runtime/scheduler.h"
#include "runtime/segment.h"

namespace softnpu {

// For example, "1.50 GiB".
std::string format_size(std::size_t bytes);

class Allocator {
 public:
  struct Options {
    int device = kHost;
    std::size_t capacity = 0;
    std::size_t padding = 0;  // Added to each request.
    // False for pinned and swapped memory, which observers get no MemoryEvent for.
    bool is_device_memory = false;
  };

  Allocator(Scheduler& scheduler, Options options, AllocatorConfig config = {})
      : scheduler_(scheduler), options_(options), config_(std::move(config)) {}

  // `bytes` must not be 0. Throws OutOfMemory once flushing the cache has not helped.
  Block& allocate(std::size_t bytes, const Stream* stream);
  void free(Block& block);
  // Keeps the block from reuse until `stream` has done all that is queued when it is freed.
  void record_stream(Block& block, Stream& stream);
  // Undoes record_stream, for a caller that has ordered the streams itself.
  void erase_stream(Block& block, const Stream& stream);
  // Makes this thread's device memory come from the pool, until it is called with null. Returns the
  // pool that was in use before.
  static std::shared_ptr<const MemoryPool> use_pool(std::shared_ptr<const MemoryPool> pool);
  // The block, in any state, that contains the address; null if there is none.
  Block* find(const void* address);
  // An Access with that block's segment and allocation, for the caller to complete. Unlike the
  // block, it stays valid while other threads allocate and free.
  Access access_at(const void* address);
  // The same, with the footprint of all that the block's owner asked for. A block that has been
  // freed counts whole, since a queued task may still use it.
  Access whole_block_at(const void* address);
  // If the checker is on, has a new block filled with NaN: now if it belongs to no stream, and
  // otherwise just before a task first uses it.
  void poison(const Block& block, Stream* stream);

  // Waits for blocks that other streams still use, and releases every unused segment.
  void empty_cache();
  // Releases the unused segments that serve this stream, and waits for nothing.
  void release_cached(const Stream* stream);

  // The lent segment that contains the address; null if there is none.
  std::shared_ptr<const Segment> lent_segment_at(const void* address);
  // Takes the pages of the segment that starts here, or gives it new ones. Throws OutOfMemory.
  void set_has_pages(const void* address, bool has_pages);

  int device() const { return options_.device; }
  std::size_t capacity() const { return options_.capacity; }
  std::size_t free_bytes();
  // Caps the reserved bytes below the capacity.
  void set_limit(std::size_t bytes);
  std::size_t limit();
  // For later requests. Blocks that exist stay in the segments that they are in.
  void set_expandable_segments(bool enabled);

  // Calls `visit` with the first block of each segment. It must not call the allocator.
  void for_each_segment(const std::function<void(const Block&)>& visit);
  MemoryStats stats();
  void reset_peak_stats();
  void reset_accumulated_stats();

 private:
  // Source: Ascend/pytorch, torch_npu/csrc/core/npu/NPUAllocatorConfig.h.
  static constexpr std::size_t kSegmentUnit = std::size_t{2} << 20;

  struct BestFitOrder {
    bool operator()(const Block* left, const Block* right) const;
  };
  struct AddressOrder {
    bool operator()(const Block* left, const Block* right) const;
  };
  using Cache = std::set<Block*, BestFitOrder>;
  using Chooser = std::function<bool(const Block&)>;

  // A freed block that one stream may use until it has finished this many tasks.
  struct PendingFree {
    std::uint64_t tasks;
    Block* block;
  };

  // Whether the two have the same stream and pools, so that one's memory may serve the other.
  static bool serves_alike(const Block& left, const Block& right);

  Block request_for(std::size_t bytes, const Stream* stream);
  bool takes_whole_segment(const Block& wanted) const;
  Block* try_allocate(Block& wanted);
  void hand_out(Block& block, std::size_t bytes);
  Block* take_cached(Block& wanted);
  Block* reserve_for(const Block& wanted);
  Block* new_segment(const Block& wanted, std::size_t size);
  void split(Block& block, std::size_t size);
  // Cuts the block down to `size`, and returns the rest, which gets this state.
  Block& cut(Block& block, std::size_t size, Block::State state);
  void absorb_next(Block& block);
  void recycle(Block& block);
  Block& join_and_cache(Block& block);
  void recycle_finished();
  void reclaim_if_unused(Block& block);
  void add_to_cache(Block& block);
  void remove_from_cache(Block& block);
  Block* block_at(const void* address);
  std::size_t rounded(std::size_t bytes) const;
  std::size_t segment_size_for(std::size_t block_size) const;
  std::size_t occupied() const;
  bool fits(std::size_t more_bytes) const;
  void announce_call(bool allocates) const;
  void announce(MemoryEvent::Action action, const Block& block) const;
  // These two call a client's function, and release the lock meanwhile.
  Block* borrow_segment(std::unique_lock<std::mutex>& lock, const Block& wanted,
                        const SegmentSource& source);
  void return_unused_segments(std::unique_lock<std::mutex>& lock);

  // In allocator_release.cpp.
  void forget_dead_pools();
  bool is_unused_segment(const Block& block) const;
  bool can_release_segment(const Block& block) const;
  std::vector<Block*> cached_blocks(const Chooser& chosen) const;
  void release_unused(const Chooser& chosen);
  void release_segment(Block& block);
  void collect_garbage();
  bool release_oversize(const Block& wanted);

  // In allocator_expandable.cpp.
  std::size_t page_size(Pool pool) const;
  Block* expand_for(const Block& wanted);
  Block* find_room(const Block& wanted);
  Block* map_pages(Block& gap, std::size_t bytes);
  void unmap_pages(Block& cached);
  void drop_unmapped_pages();
  Cache::iterator prefer_enclosed(Cache::iterator best);

  // In allocator_failure.cpp.
  std::string describe_holders() const;
  std::string describe_failure(std::size_t bytes) const;

  Scheduler& scheduler_;
  const Options options_;
  std::mutex mutex_;
  AllocatorConfig config_;
  std::optional<std::size_t> limit_;
  std::map<const std::byte*, std::unique_ptr<Block>> segments_;  // The first block of each.
  std::uint64_t segments_made_ = 0;
  std::map<const std::byte*, SegmentSource> lent_segments_;
  std::size_t bytes_without_pages_ = 0;
  Cache cache_;
  std::uint64_t large_requests_ = 0;
  std::set<Block*, AddressOrder> unmapped_;
  // An expandable segment has too many blocks to search one by one.
  std::map<const std::byte*, Block*> expandable_blocks_;
  // Each queue is in its stream's order, so only the front has to be looked at.
  std::map<Stream*, std::deque<PendingFree>> pending_frees_;
  std::vector<Block*> held_by_graphs_;
  std::map<std::uint64_t, std::weak_ptr<const MemoryPool>> graph_pools_;
  std::uint64_t dead_pools_seen_ = 0;
  MemoryStats stats_;
};

}  // namespace softnpu
