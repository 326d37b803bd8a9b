// A stream is a queue, not a thread: the Scheduler runs its tasks, and guards its state.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>

#include "runtime/error.h"
#include "runtime/task.h"

namespace softnpu {

class Stream {
 public:
  Stream(int device, int id) : device_(device), id_(id) {}

  int device() const { return device_; }
  int id() const { return id_; }
  std::string label() const { return concat("stream ", id_, " of npu:", device_); }

  // The position after everything queued so far. A task that ran inline was over before its
  // launch returned, so it needs no position.
  Position end() { return {this, queued_}; }
  bool reached(std::uint64_t tasks) const { return finished_ >= tasks; }

  // Null unless its tasks are being recorded. Change or dereference it under the scheduler's lock.
  std::atomic<Recorder*> recorder = nullptr;

 private:
  friend class Scheduler;

  int device_;
  int id_;
  std::deque<Task> queue_;
  std::atomic<std::uint64_t> queued_ = 0;
  std::atomic<std::uint64_t> finished_ = 0;
  std::uint64_t demanded_ = 0;     // How far the lazy schedule may run.
  bool busy_ = false;              // Some thread holds this stream's turn.
  const Task* running_ = nullptr;  // The queued task that a worker is running now.
  int claimants_ = 0;  // Host threads waiting for the turn; they go before the executor.
  std::shared_ptr<Fault> fault_;
};

}  // namespace softnpu
