#include "runtime/device.h"

#include <utility>

#include "chips/checked_by_caller.h"

namespace softnpu {
namespace {

// Upstream's numbering: 0 is the default stream, then 32 ordinary and 32 high-priority ones.
constexpr int kFirstPooledStream = 96;
constexpr int kFirstAcquiredStream = 1000;

}  // namespace

Device::Device(int index, const Settings& settings, Scheduler& scheduler)
    : scheduler_(scheduler),
      limited_(settings.limits == Limits::kEnforce || settings.limits == Limits::kStrict),
      allocator_(scheduler,
                 {.device = index,
                  .capacity = settings.device_memory,
                  .padding = settings.chip.allocation_padding(),
                  .is_device_memory = true},
                 settings.allocator) {
  if (const double fraction = settings.allocator.memory_fraction; fraction < 1) {
    allocator_.set_limit(
        static_cast<std::size_t>(fraction * static_cast<double>(settings.device_memory)));
  }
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
  if (const auto found = streams_.find(id); found != streams_.end()) return found->second;
  const std::lock_guard lock(mutex_);
  if (id < kFirstAcquiredStream || id - kFirstAcquiredStream >= std::ssize(acquired_)) {
    throw Error(ErrorCode::kBadValue, "npu:", allocator_.device(), " has no stream with id ", id,
                ".");
  }
  return acquired_[id - kFirstAcquiredStream];
}

Stream* Device::stream_at(const void* handle) {
  for (auto& [id, stream] : streams_) {
    if (&stream == handle) return &stream;
  }
  const std::lock_guard lock(mutex_);
  for (Stream& stream : acquired_) {
    if (&stream == handle) return &stream;
  }
  return nullptr;
}

Stream& Device::acquire_stream() {
  const std::lock_guard lock(mutex_);
  if (limited_ && streams_.size() + acquired_.size() - released_.size() >= chips::kMaxStreams) {
    const chips::Rule& rule = chips::NamedRule("too-many-streams").rule;
    throw Error(rule.code, rule.message);
  }
  for (Stream*& stream : released_) {
    if (!stream->reached(stream->end().tasks)) continue;
    Stream* idle = std::exchange(stream, released_.back());
    released_.pop_back();
    return *idle;
  }
  return acquired_.emplace_back(allocator_.device(), kFirstAcquiredStream + std::ssize(acquired_));
}

void Device::release_stream(Stream& stream) {
  const std::lock_guard lock(mutex_);
  released_.push_back(&stream);
}

std::vector<Stream*> Device::all_streams() {
  std::vector<Stream*> all;
  for (auto& [id, stream] : streams_) all.push_back(&stream);
  const std::lock_guard lock(mutex_);
  for (Stream& stream : acquired_) all.push_back(&stream);
  return all;
}

void Device::synchronize() {
  const std::vector<Stream*> streams = all_streams();
  for (Stream* stream : streams) {
    if (stream->recorder != nullptr) scheduler_.synchronize(*stream, "A device synchronize");
  }
  scheduler_.wait_for_device(allocator_.device());
  // Every stream is waited for before any of them can throw.
  for (Stream* stream : streams) {
    scheduler_.wait_until_reached(stream->end());
    Observers::notify(&Observer::stream_synchronized, *stream, /*all_idle=*/false);
  }
  for (Stream* stream : streams) scheduler_.synchronize(*stream);
}

}  // namespace softnpu
