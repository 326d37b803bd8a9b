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

  // Waits for all streams, then throws a fault if one of them holds any.
  void synchronize();

 private:
  Scheduler& scheduler_;
  std::map<std::int64_t, Stream> streams_;  // Fixed at construction.
  std::array<std::atomic<unsigned>, 2> handed_out_{};
  Allocator allocator_;
};

}  // namespace softnpu
