// What takes a stream's tasks in place of its queue: a capture, or the update of a task group.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "runtime/task.h"

namespace softnpu {

// While it lives, memory that was allocated in it serves only other allocations in it.
class MemoryPool {
 public:
  MemoryPool() : id_(++created_) {}
  ~MemoryPool() { ++destroyed_; }
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;

  std::uint64_t id() const { return id_; }
  // Rises when an allocator may have blocks to let go of.
  static std::uint64_t destroyed() { return destroyed_; }

 private:
  static inline std::atomic<std::uint64_t> created_ = 0;
  static inline std::atomic<std::uint64_t> destroyed_ = 0;
  std::uint64_t id_;
};

class Recorder {
 public:
  virtual ~Recorder() = default;

  // Called under the scheduler's lock. If it throws, it leaves the task alone.
  virtual void record(Stream& stream, Task& task) = 0;
  // Where the recorded stream's memory comes from.
  virtual std::shared_ptr<const MemoryPool> pool() const = 0;
};

}  // namespace softnpu
