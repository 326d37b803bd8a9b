#include "backend/memory.h"

#include <cstring>

#include "backend/checking.h"
#include "backend/handles.h"
#include "backend/rules.h"
#include "backend/swapped_memory.h"
#include "backend/warnings.h"
#include "compat/allocators.h"

namespace softnpu {
namespace {

bool is_swapped(const Allocator& allocator) {
  return &allocator == swapped_allocator_if_used(allocator.device());
}

// Tells a profile that has profile_memory=True. `bytes` is negative for a release.
void report_to_profiler(Allocator& allocator, void* address, std::int64_t bytes) {
  if (!c10::memoryProfilingEnabled() || device_of(address) == kHost || is_swapped(allocator))
    return;
  const MemoryStats stats = allocator.stats();
  c10::reportMemoryUsageToProfiler(address, bytes, stats.allocated.bytes.all.current,
                                   stats.reserved.bytes.all.current,
                                   npu_device(device_of(address)));
}

void free_block(void* context) {
  // In a forked child, the allocator's lock may be held by a thread that does not exist there.
  if (Runtime::in_bad_fork()) return;
  auto* block = static_cast<Block*>(context);
  // The block may cease to exist when it is freed.
  Allocator& owner = *block->owner;
  void* address = block->address();
  const auto bytes = static_cast<std::int64_t>(block->size);
  const Stream* stream = block->stream;
  owner.free(*block);
  if (is_swapped(owner)) owner.release_cached(stream);
  report_to_profiler(owner, address, -bytes);
}

// The context of a weak pointer: what lay at its address when it was made.
struct WeakBlock {
  std::weak_ptr<const Segment> segment;
  std::shared_ptr<Allocation> allocation;
};

void free_weak_block(void* context) {
  delete static_cast<WeakBlock*>(context);
}

c10::DataPtr allocate_from(Allocator& allocator, std::size_t bytes, const Stream* stream,
                           c10::Device device) {
  if (bytes == 0) return {nullptr, device};
  try {
    Block& block = allocator.allocate(bytes, stream);
    report_to_profiler(allocator, block.address(), static_cast<std::int64_t>(block.size));
    return {block.address(), &block, &free_block, device};
  } catch (const OutOfMemory& error) {
    C10_THROW_ERROR(OutOfMemoryError, error.what());
  }
}

// Upstream reads its options at the first allocation. If this throws, it does so at each one.
void check_allocator_config() {
  static std::atomic<bool> accepted = false;
  if (accepted.load(std::memory_order_relaxed)) return;
  const AllocatorConfig& config = Runtime::get().settings().allocator;
  for (const std::string& refusal : config.refusals)
    report_broken("allocator-config", "PYTORCH_NPU_ALLOC_CONF", refusal);
  for (const std::string& key : config.unmodelled) {
    warn_once(concat("softnpu does not implement ", key,
                     " of PYTORCH_NPU_ALLOC_CONF, so its memory figures differ from the chip's."));
  }
  accepted = true;
}

Allocator& owner_of(const void* address) {
  Allocator* swapped = swapped_allocator_if_used(device_of(address));
  if (swapped != nullptr && swapped->find(address) != nullptr) return *swapped;
  return Runtime::get().allocator(device_of(address));
}

// Memory that came through from_blob or DLPack does not carry its block.
Block* block_of(const c10::DataPtr& data) {
  if (auto* block = data.cast_context<Block>(&free_block)) return block;
  return owner_of(data.get()).find(data.get());
}

c10::CachingAllocator::Stat to_torch(const Counter& counter) {
  return {.current = counter.current,
          .peak = counter.peak,
          .allocated = counter.allocated,
          .freed = counter.freed};
}

c10::CachingAllocator::StatArray to_torch(const PoolCounters& pools) {
  return {to_torch(pools.all), to_torch(pools.small_pool), to_torch(pools.large_pool)};
}

class DeviceAllocator final : public compat::DeviceAllocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    Stream& stream = current_stream(current_device());
    c10::DataPtr data = allocate_on(stream, bytes);
    poison(data, stream);
    return data;
  }
  void copy_data(void* target, const void* source, std::size_t bytes) const override {
    if (bytes > 0) launch_memcpy(current_stream(device_of(target)), target, source, bytes);
  }
  bool is_simple_data_ptr(const c10::DataPtr& data) const override {
    return data.get() == nullptr || data.get_deleter() == &free_block;
  }
  bool initialized() override { return Runtime::started(); }

  void emptyCache(c10::MempoolId_t /*pool*/) override {
    if (!initialized()) return;
    for (int device = 0; device < device_count(); ++device) allocator(device).empty_cache();
  }
  void recordStream(const c10::DataPtr& data, c10::Stream stream) override {
    record_stream(data, from_torch(stream));
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex device) override {
    const MemoryStats ours = allocator(device).stats();
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocation = to_torch(ours.allocated.count);
    stats.allocated_bytes = to_torch(ours.allocated.bytes);
    stats.segment = to_torch(ours.reserved.count);
    stats.reserved_bytes = to_torch(ours.reserved.bytes);
    stats.active = to_torch(ours.active.count);
    stats.active_bytes = to_torch(ours.active.bytes);
    stats.inactive_split = to_torch(ours.inactive_split.count);
    stats.inactive_split_bytes = to_torch(ours.inactive_split.bytes);
    stats.requested_bytes = to_torch(ours.requested.bytes);
    stats.num_alloc_retries = ours.retries;
    stats.num_ooms = ours.out_of_memory_errors;
    stats.num_sync_all_streams = ours.synchronizations;
    stats.num_device_alloc = ours.device_allocations;
    stats.num_device_free = ours.device_frees;
    // No limit comes out as -1.
    stats.max_split_size =
        static_cast<std::int64_t>(Runtime::get().settings().allocator.max_split_size);
    return stats;
  }
  void resetAccumulatedStats(c10::DeviceIndex device) override {
    allocator(device).reset_accumulated_stats();
  }
  void resetPeakStats(c10::DeviceIndex device) override { allocator(device).reset_peak_stats(); }
  std::pair<std::size_t, std::size_t> getMemoryInfo(c10::DeviceIndex device) override {
    auto& memory = allocator(device);
    return {memory.free_bytes(), memory.capacity()};
  }

 private:
  static softnpu::Allocator& allocator(int device) {
    return Runtime::get().device(resolve_device(device)).allocator();
  }
};

class PinnedAllocator final : public at::HostAllocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    c10::DataPtr data = allocate_from(allocator(), bytes, nullptr, c10::kCPU);
    if (data && Runtime::get().scheduler().checker() != nullptr) {
      watch_host_operators();
      allocator().poison(*block_of(data), nullptr);
    }
    return data;
  }
  void copy_data(void* target, const void* source, std::size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }
  bool record_event(void* address, void* /*context*/, c10::Stream stream) override {
    Block* block = allocator().find(address);
    if (block != nullptr) allocator().record_stream(*block, from_torch(stream));
    return block != nullptr;
  }
  void empty_cache() override {
    if (Runtime::started()) allocator().empty_cache();
  }

  at::HostStats get_stats() override {
    const MemoryStats ours = allocator().stats();
    return compat::host_stats(
        {to_torch(ours.active.count.all), to_torch(ours.active.bytes.all)},
        {to_torch(ours.reserved.count.all), to_torch(ours.reserved.bytes.all)});
  }
  void reset_accumulated_stats() override { allocator().reset_accumulated_stats(); }
  void reset_peak_stats() override { allocator().reset_peak_stats(); }

 private:
  static softnpu::Allocator& allocator() { return Runtime::get().pinned_allocator(); }
};

}  // namespace

// Neither is ever destroyed: storages point at them until exit.
c10::DeviceAllocator& device_allocator() {
  static auto* allocator = new DeviceAllocator;
  return *allocator;
}

at::HostAllocator& pinned_allocator() {
  static auto* allocator = new PinnedAllocator;
  return *allocator;
}

c10::DataPtr allocate_on(Stream& stream, std::size_t bytes) {
  check_allocator_config();
  Allocator& allocator = SwappedMemoryScope::is_active()
                             ? swapped_allocator(stream.device())
                             : Runtime::get().device(stream.device()).allocator();
  return allocate_from(allocator, bytes, &stream, npu_device(stream.device()));
}

void poison(const c10::DataPtr& data, Stream& stream) {
  if (const auto* block = data.cast_context<Block>(&free_block))
    block->owner->poison(*block, &stream);
}

c10::DataPtr weak_pointer_to(const c10::DataPtr& data) {
  const Access access = access_at(data);
  return {data.get(), new WeakBlock{access.segment, access.allocation}, &free_weak_block,
          data.device()};
}

Access access_at(const c10::DataPtr& data) {
  if (const auto* block = data.cast_context<Block>(&free_block))
    return {block->segment, block->allocation};
  Access access = owner_of(data.get()).access_at(data.get());
  if (const auto* weak = data.cast_context<WeakBlock>(&free_weak_block)) {
    // A new segment may have been mapped at the address of the one that was released.
    if (weak->segment.lock() != access.segment) access.segment = nullptr;
    // The checker must see that the original was freed, even if its block has a new owner.
    if (weak->allocation && !weak->allocation->in_graph_pool) access.allocation = weak->allocation;
  }
  if (!access.segment && device_of(data.get()) != kHost) {
    throw Error(ErrorCode::kBadPointer, "A tensor refers to memory of npu:", device_of(data.get()),
                " that was freed and released. Keep the tensor that owns it alive, for as long as "
                "a graph that uses it is updated or replayed.");
  }
  return access;
}

bool is_pinned(const void* address) {
  return Runtime::started() && Runtime::get().pinned_allocator().find(address) != nullptr;
}

void record_stream(const c10::DataPtr& data, Stream& stream) {
  if (Block* block = block_of(data)) block->owner->record_stream(*block, stream);
}

void erase_stream(const c10::DataPtr& data, const Stream& stream) {
  if (Block* block = block_of(data)) block->owner->erase_stream(*block, stream);
}

void launch_memcpy(Stream& stream, void* target, const void* source, std::size_t bytes) {
  const auto access = [&](const void* address, Access::Mode mode) {
    Access found = owner_of(address).access_at(address);
    found.footprint = {untagged(address), bytes};
    found.mode = mode;
    return found;
  };
  Runtime::get().scheduler().launch(
      stream,
      {.name = "Memcpy",
       .kind = TaskKind::kCopy,
       .body = [=] { std::memmove(untagged(target), untagged(source), bytes); },
       .accesses = {access(source, Access::Mode::kRead), access(target, Access::Mode::kWrite)}});
}

}  // namespace softnpu
