#include "runtime/device.h"

namespace softnpu {
namespace {

// Upstream's numbering: 0 is the default stream, then 32 ordinary and 32 high-priority ones.
constexpr int kFirstPooledStream = 96;

}  // namespace

Device::Device(int index, const Settings& settings, Scheduler& scheduler)
    : scheduler_(scheduler),
      allocator_(scheduler, {.device = index,
                             .capacity = settings.device_memory,
                             .padding = settings.chip.allocation_padding()}) {
  streams_.try_emplace(0, index, 0);
  for (int id = kFirstPooledStream; id < kFirstPooledStream + 2 * kStreamsPerPool; ++id) {
    streams_.try_emplace(id, index, id);
  }
}

Stream& Device::stream_from_pool(bool high_priority) {
  const unsigned pool = high_priority ? 1 : 0;
  const unsigned slot = handed_out_[pool]++ % kStreamsPerPool;
  return stream(kFirstPooledStream + pool * kStreamsPerPool + slot);
}

Stream& Device::stream(std::int64_t id) {
  const auto found = streams_.find(id);
  if (found == streams_.end()) {
    throw Error(ErrorCode::kBadValue, "npu:", allocator_.device(), " has no stream with id ", id,
                ".");
  }
  return found->second;
}

void Device::synchronize() {
  for (auto& [id, stream] : streams_) scheduler_.wait_until_reached(stream.end());
  for (auto& [id, stream] : streams_) scheduler_.synchronize(stream);
}

}  // namespace softnpu
