// The unit of device work. Kernels, copies, event records and event waits are all tasks.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/access.h"
#include "runtime/vector_clock.h"

namespace softnpu {

class Recorder;
class Stream;
class TaskGroup;

// A task that threw. It travels along events to waiting streams, and is reported once.
struct Fault {
  std::string message;
  bool reported = false;
  // If set, a launch that ran the task itself throws this, and the stream keeps no fault.
  std::exception_ptr at_launch;
  // If set, a synchronise throws this in place of an Error with the message.
  std::exception_ptr at_synchronize;
};

// A point in a stream: reached once that many of its queued tasks have finished.
struct Position {
  Stream* stream = nullptr;
  std::uint64_t tasks = 0;
};

// One bit that a task raises and other tasks wait for. After construction only the scheduler
// touches it, under its lock.
struct Signal {
  std::string label;  // Names it in the report of a stalled wait.
  bool lowered_by_wait = false;
  bool raised = false;
  std::chrono::steady_clock::time_point raised_at;
  std::shared_ptr<Fault> fault;
  Position last_queued_raise;
  bool merged = false;          // Its last raise found it already up.
  Recorder* capture = nullptr;  // The capture in progress that recorded it.
  VectorClock clock;            // The checker's: what came before its raises.
};

// A task that blocks must not hold up computation, so it names another thread to run on.
using Worker = int;
inline constexpr Worker kExecutor = 0;
inline constexpr Worker kCallbackThread = 1;
// The others carry collectives, which other processes wait for.
inline bool carries_collectives(Worker worker) {
  return worker > kCallbackThread;
}

// What the checker notes at a launch.
struct Origin {
  std::shared_ptr<const VectorClock> clock;
  const char* site = nullptr;
  std::uint64_t number = 0;
};

struct Task {
  std::string_view name;  // Must outlive the process's tasks: a literal or an interned name.
  // Owns copies of its host arguments and no device memory. May be empty. It can run, and be
  // destroyed, on its worker's thread, and the executor's must never need Python's lock.
  std::function<void()> body;
  std::vector<Access> accesses;
  std::shared_ptr<Signal> awaits;  // The task, and its stream, stand still until this is raised.
  std::shared_ptr<Signal> raises;
  Worker worker = kExecutor;
  std::shared_ptr<const TaskGroup> group;  // In a graph's replay, it runs in place of a body.
  Origin origin;
  std::uint64_t caller = 0;  // A profiler's number for the call that launched it.
};

// Consecutive tasks of a graph, with no event among them. An update replaces them, while a replay
// that has already reached them keeps the old ones.
class TaskGroup {
 public:
  using Tasks = std::shared_ptr<const std::vector<Task>>;

  Tasks tasks() const {
    const std::lock_guard lock(mutex_);
    return tasks_;
  }
  void replace(Tasks tasks) {
    const std::lock_guard lock(mutex_);
    tasks_.swap(tasks);
  }

 private:
  mutable std::mutex mutex_;
  Tasks tasks_;
};

}  // namespace softnpu
