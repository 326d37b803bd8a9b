// The unit of device work. Kernels, copies, collectives, event records and event waits are all
// tasks. A task says what it is in its fields; its name is only for people to read.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/access.h"
#include "runtime/site.h"
#include "runtime/vector_clock.h"

namespace softnpu {

class Recorder;
class Stream;
class TaskGroup;
struct DryRunNotes;
struct Fault;

// A point in a stream: reached once that many of its queued tasks have finished.
struct Position {
  Stream* stream = nullptr;
  std::uint64_t tasks = 0;
};

// One record of an event: a bit that one task raises and other tasks wait for. After construction,
// it is only touched under the scheduler's lock.
struct Signal {
  std::string label;             // Names it in the report of a stalled wait.
  bool lowered_by_wait = false;  // True for an ExternalEvent, whose bit a wait clears.
  bool raised = false;
  std::chrono::steady_clock::time_point raised_at;
  std::shared_ptr<Fault> fault;  // The recording stream's fault, which its waiters inherit.
  Position last_queued_raise;
  bool merged = false;          // The last record found the bit already set, and so was lost.
  Recorder* capture = nullptr;  // The capture in progress that recorded it.
  VectorClock clock;            // For the checker: the work that came before the records.
};

// The thread that runs a queued task. A task that blocks must not hold up computation, so it names
// another than the executor. Numbers above these two come from Scheduler::add_worker.
using Worker = int;
inline constexpr Worker kExecutor = 0;
inline constexpr Worker kCallbackThread = 1;

enum class TaskKind : std::uint8_t {
  kKernel,
  kCopy,
  kFill,
  kCollective,
  kHostCallback,
  kEventRecord,
  kEventWait,
  kGraphReplay,  // The first task of a replay, which stands for all of it.
  kGraphUpdate,
  kInternal,  // The runtime's own bookkeeping, which the chip has no task for.
};

// Whether the device does it alone, with no event, host or other rank involved. Only such tasks can
// be in a task group that is marked for updates.
inline bool is_operator(TaskKind kind) {
  return kind == TaskKind::kKernel || kind == TaskKind::kCopy || kind == TaskKind::kFill;
}

// "kernel", "event_record" and so on.
std::string_view kind_name(TaskKind kind);

// A copy of the text that lasts as long as the process. Equal texts share one copy.
std::string_view intern(std::string_view text);

// A tensor that a task uses in place. Host scalars, which are copied into the task, are not listed.
struct TaskTensor {
  std::string_view dtype;
  std::vector<std::int64_t> sizes;
  Access::Mode mode;
};

// Where a task came from. This is only filled in while an observer is attached.
struct Origin {
  const Site* site = nullptr;  // If an observer asks for sites.
  bool replayed = false;       // A graph's replay launched it, and not the user's own call.
  // For the checker: what the launching thread had waited for, and the launch's sequence number.
  std::shared_ptr<const VectorClock> clock;
  std::uint64_t number = 0;
  std::uint64_t caller = 0;  // For the profiler: its id of the call that launched the task.
};

struct Task {
  // The operator that it runs, such as "aten::add". It must be a literal or come from intern().
  std::string_view name;
  TaskKind kind = TaskKind::kKernel;
  // Owns copies of its host arguments and no device memory. May be empty. It can run, and be
  // destroyed, on its worker's thread, so destroying it must not need Python's lock.
  std::function<void()> body;
  std::vector<Access> accesses;
  std::vector<TaskTensor> tensors;  // Empty unless an observer asked for them at the launch.
  std::shared_ptr<Signal> awaits;   // The task, and its stream, stand still until this is raised.
  std::shared_ptr<Signal> raises;
  Worker worker = kExecutor;
  std::shared_ptr<const TaskGroup> group;  // In a graph's replay, these run in place of a body.
  Origin origin;
  std::shared_ptr<DryRunNotes> dry_run;  // Optional, and null in a real run.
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
