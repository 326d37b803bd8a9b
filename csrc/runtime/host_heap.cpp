#include "runtime/host_heap.h"

#include <malloc.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <mutex>

namespace softnpu {
namespace {

std::atomic<std::size_t> bytes_ever_reserved = 0;

}  // namespace

void keep_workspace_pages() {
  void* volatile block = std::malloc((std::size_t{32} << 20) - (std::size_t{64} << 10));
  std::free(block);
}

void note_reserved(std::size_t bytes) {
  bytes_ever_reserved += bytes;
}

void trim_host_heap_after_upload() {
  using Clock = std::chrono::steady_clock;
  constexpr std::size_t kGrowth = std::size_t{32} << 20;
  constexpr int kRestPerTrim = 4;
  static std::mutex mutex;
  static std::size_t mapped_at_last_trim = 0;
  static Clock::time_point next_trim;

  const std::unique_lock lock(mutex, std::try_to_lock);
  const std::size_t mapped = bytes_ever_reserved;
  if (!lock || mapped - mapped_at_last_trim < kGrowth) return;
  const Clock::time_point start = Clock::now();
  if (start < next_trim) return;
  malloc_trim(0);
  const Clock::time_point end = Clock::now();
  mapped_at_last_trim = mapped;
  next_trim = end + kRestPerTrim * (end - start);
}

}  // namespace softnpu
