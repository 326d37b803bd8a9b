// Allocating, copying and filling. The allocators are those that PyTorch uses.

#include <cstring>
#include <map>
#include <utility>

#include "acl/acl.h"
#include "acl/handles.h"
#include "runtime/capture.h"

using namespace softnpu;
using namespace softnpu::acl;

namespace {

// What aclrtMalloc and aclrtMallocHost gave out: nothing else may be freed.
struct Allocations {
  std::mutex mutex;
  std::map<const void*, Block*> blocks;
};

Allocations& allocations() {
  static auto* all = new Allocations;
  return *all;
}

void allocate(int device, void** address, std::size_t size) {
  void*& result = slot(address, "address");
  require(size > 0, ACL_ERROR_INVALID_PARAM, "size must not be 0.");
  Block& block = Runtime::get().allocator(device).allocate(size, nullptr);
  block.owner->poison(block, nullptr);
  const std::lock_guard lock(allocations().mutex);
  allocations().blocks[block.address()] = &block;
  result = block.address();
}

void release(const void* address, bool on_host) {
  const std::lock_guard lock(allocations().mutex);
  const auto found = allocations().blocks.find(address);
  require(found != allocations().blocks.end() && (device_of(address) == kHost) == on_host,
          ACL_ERROR_INVALID_PARAM, address, " was freed already, or did not come from ",
          on_host ? "aclrtMallocHost." : "aclrtMalloc.");
  found->second->owner->free(*found->second);
  allocations().blocks.erase(found);
}

Access access_to(const void* address, std::size_t count, Access::Mode mode) {
  // What a pluggable allocator has lent is still one allocation to the C API.
  const auto lent = Runtime::get().allocator(device_of(address)).lent_segment_at(address);
  if (lent && std::cmp_less_equal(count, lent->base() + lent->size() - untagged(address)))
    return {.segment = lent, .footprint = {untagged(address), count}, .mode = mode};
  const Block* block = block_holding(address, count, mode == Access::Mode::kWrite ? "dst" : "src");
  if (block == nullptr) return {.footprint = {untagged(address), count}, .mode = mode};
  return {block->segment, block->allocation, {untagged(address), count}, mode};
}

Access target(void* dst, std::size_t dst_max, std::size_t count) {
  require(count <= dst_max, ACL_ERROR_INVALID_PARAM, "count (", count, ") exceeds dst_max (",
          dst_max, ").");
  return access_to(dst, count, Access::Mode::kWrite);
}

Task fill(void* dst, std::size_t dst_max, std::int32_t value, std::size_t count) {
  return {.name = "Memset",
          .kind = TaskKind::kFill,
          .body = [=] { std::memset(untagged(dst), value, count); },
          .accesses = {target(dst, dst_max, count)}};
}

Task copy(void* dst, std::size_t dst_max, const void* src, std::size_t count,
          aclrtMemcpyKind kind) {
  constexpr std::array kNames{"ACL_MEMCPY_HOST_TO_HOST", "ACL_MEMCPY_HOST_TO_DEVICE",
                              "ACL_MEMCPY_DEVICE_TO_HOST", "ACL_MEMCPY_DEVICE_TO_DEVICE"};
  Task task{.name = "Memcpy",
            .kind = TaskKind::kCopy,
            .body = [=] { std::memmove(untagged(dst), untagged(src), count); },
            .accesses = {target(dst, dst_max, count), access_to(src, count, Access::Mode::kRead)}};
  const int actual = int{device_of(dst) != kHost} + 2 * int{device_of(src) != kHost};
  require(kind == ACL_MEMCPY_DEFAULT || kind == actual, ACL_ERROR_RT_PARAM_INVALID, "kind is ",
          int{kind}, ", but these addresses need ", kNames.at(actual), ".");
  return task;
}

void run_now(const Task& task) {
  Capture::check_blocking_copy();
  for (const Access& access : task.accesses)
    Observers::notify(&Observer::host_touched, task.name, access);
  Runtime::get().scheduler().run_body(task);
}

// The caller may reuse pageable memory as soon as the call returns.
void launch(Stream& stream, Task task) {
  Scheduler& scheduler = Runtime::get().scheduler();
  if (!task.accesses.front().segment) return scheduler.launch_and_wait(stream, std::move(task));
  if (!task.accesses.back().segment) {
    const Footprint& source = task.accesses.back().footprint;
    task.body = [to = untagged(task.accesses.front().footprint.start),
                 bytes = std::vector(source.start, source.start + source.bytes)] {
      std::memcpy(to, bytes.data(), bytes.size());
    };
    task.accesses.pop_back();
  }
  scheduler.launch(stream, std::move(task));
}

}  // namespace

Block* softnpu::acl::block_holding(const void* address, std::size_t bytes, const char* name) {
  require(address != nullptr, ACL_ERROR_INVALID_PARAM, name, " is null.");
  const int device = device_of(address);
  Block* block = Runtime::get().allocator(device).find(address);
  if (block == nullptr && device == kHost) return nullptr;
  require(block != nullptr && block->state == Block::State::kAllocated, ACL_ERROR_RT_PARAM_INVALID,
          name, " points at memory that is not allocated.");
  const std::ptrdiff_t left = block->start + block->requested - untagged(address);
  require(std::cmp_less_equal(bytes, left), ACL_ERROR_RT_PARAM_INVALID, name, " needs ", bytes,
          " bytes, but its allocation ends after ", left, ".");
  return block;
}

aclError aclrtGetMemInfo(aclrtMemAttr attr, size_t* free_bytes, size_t* total_bytes) {
  return guarded([&] {
    require(attr == ACL_HBM_MEM, ACL_ERROR_INVALID_PARAM, "attr must be ACL_HBM_MEM.");
    const int device = chosen_device();
    Allocator& allocator = Runtime::get().allocator(device);
    slot(total_bytes, "total_bytes") = allocator.capacity();
    slot(free_bytes, "free_bytes") = allocator.free_bytes();
  });
}

aclError aclrtMalloc(void** address, size_t size, aclrtMemMallocPolicy policy) {
  return guarded([&] {
    require(static_cast<unsigned>(policy) <= ACL_MEM_MALLOC_HUGE1G_ONLY, ACL_ERROR_INVALID_PARAM,
            "Unknown policy.");
    allocate(chosen_device(), address, size);
  });
}

aclError aclrtMallocAlign32(void** address, size_t size, aclrtMemMallocPolicy policy) {
  return aclrtMalloc(address, size, policy);
}

aclError aclrtFree(void* address) {
  return guarded([&] {
    release(address, /*on_host=*/false);
    // The chip does not cache these, so aclrtGetMemInfo must see the memory come back.
    Runtime::get().allocator(device_of(address)).release_cached(nullptr);
  });
}

aclError aclrtMallocHost(void** address, size_t size) {
  return guarded([&] { allocate(kHost, address, size); });
}

aclError aclrtFreeHost(void* address) {
  return guarded([&] { release(address, /*on_host=*/true); });
}

aclError aclrtMemcpy(void* dst, size_t dst_max, const void* src, size_t count,
                     aclrtMemcpyKind kind) {
  return guarded([&] {
    if (count > 0) run_now(copy(dst, dst_max, src, count, kind));
  });
}

aclError aclrtMemset(void* dst, size_t dst_max, int32_t value, size_t count) {
  return guarded([&] {
    if (count > 0) run_now(fill(dst, dst_max, value, count));
  });
}

aclError aclrtMemcpyAsync(void* dst, size_t dst_max, const void* src, size_t count,
                          aclrtMemcpyKind kind, aclrtStream stream) {
  return guarded([&] {
    Stream& queue = stream_of(stream);
    if (count > 0) launch(queue, copy(dst, dst_max, src, count, kind));
  });
}

aclError aclrtMemsetAsync(void* dst, size_t dst_max, int32_t value, size_t count,
                          aclrtStream stream) {
  return guarded([&] {
    Stream& queue = stream_of(stream);
    if (count > 0) launch(queue, fill(dst, dst_max, value, count));
  });
}
