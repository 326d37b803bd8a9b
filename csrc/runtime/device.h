// One NPU: its streams and its memory.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>

#include "runtime/allocator.h"
#include "runtime/scheduler.h"
#include "runtime/settings.h"
#include "runtime/stream.h"

namespace softnpu {

class Device {
 public:
  static constexpr int kStreamsPerPool = 32;

  Device(int index, const Settings& settings, Scheduler& scheduler);

  Allocator& allocator() { return allocator_; }

  Stream& default_stream() { return streams_.begin()->second; }
  // The pool's next stream, round robin: the 33rd is the first again.
  Stream& stream_from_pool(bool high_priority);
  Stream& stream(std::int64_t id);
  // The stream whose raw handle, which is its address, this is; null if there is none.
  Stream* stream_at(const void* handle);

  // A stream outside the pools, for a branch of a graph or a C client. Throws once the chip has no
  // more.
  Stream& acquire_stream();
  // The stream is handed out again once its queued tasks have run.
  void release_stream(Stream& stream);

  // Waits for all streams, then throws a fault if one of them holds any.
  void synchronize();

 private:
  std::vector<Stream*> all_streams();

  Scheduler& scheduler_;
  const bool limited_;
  std::map<std::int64_t, Stream> streams_;  // Fixed at construction.
  std::mutex mutex_;                        // Guards the next two members.
  std::deque<Stream> acquired_;
  std::vector<Stream*> released_;
  std::array<std::atomic<unsigned>, 2> handed_out_{};
  Allocator allocator_;
};

}  // namespace softnpu
