// The one way to watch the runtime. The race checker, traces and the profiler's timeline are all
// observers. They are attached to the process, so attaching one does not start the runtime, and
// while none is attached each event costs one load of a flag.
#pragma once

#include <atomic>
#include <memory>
#include <string_view>
#include <vector>

#include "runtime/stream.h"

namespace softnpu {

struct Block;
struct MemoryEvent;

// Events come from any thread, often under a lock of the runtime. So an observer guards its own
// state, never blocks or throws, and does not call the scheduler or an allocator. One that is
// attached in the middle of a task's life sees only the rest of it.
class Observer {
 public:
  // The parts of a task that cost time to fill in.
  struct Details {
    bool sites = false;    // Task::origin.site
    bool tensors = false;  // Task::tensors
  };

  virtual ~Observer() = default;
  virtual Details wanted_details() const { return {}; }

  // A task's life, in this order. A captured task is launched once and never starts by itself: in
  // each replay it is a `step` of a task that holds its group. Any other task is its own one step,
  // if it has a body. An observer may leave notes for itself in the task's origin.
  virtual void task_launched(const Stream& /*stream*/, Task& /*task*/) {}
  virtual void task_starting(const Stream& /*stream*/, const Task& /*task*/) {}
  virtual void step_starting(const Stream& /*stream*/, const Task& /*task*/, const Task& /*step*/) {
  }
  virtual void step_finished(const Stream& /*stream*/, const Task& /*task*/, const Task& /*step*/) {
  }
  virtual void task_finished(const Stream& /*stream*/, const Task& /*task*/) {}

  // The calling thread has learnt, by waiting or by a query, that this work is done. If `all_idle`,
  // no task of any stream is queued or running.
  virtual void stream_synchronized(const Stream& /*stream*/, bool /*all_idle*/) {}
  virtual void signal_synchronized(const Signal& /*signal*/) {}
  // The calling thread uses device or pinned memory outside any task. No runtime lock is held.
  virtual void host_touched(std::string_view /*operation*/, const Access& /*access*/) {}

  // A block's life. One that other streams or graphs still use when it is freed is reclaimed later,
  // once they are done with it; any other can be reused at once, and has no third event.
  virtual void block_allocated(Block& /*block*/) {}
  virtual void block_freed(const Block& /*block*/) {}
  virtual void block_reclaimed(const Block& /*block*/) {}

  // The calling thread is about to allocate or free device memory. No runtime lock is held, so this
  // is the time to look at its Python stack.
  virtual void allocator_called(bool /*allocates*/) {}
  virtual void memory_changed(const MemoryEvent& /*event*/) {}
};

class Observers {
 public:
  static void attach(std::shared_ptr<Observer> observer);
  // An event that another thread is delivering at this moment may still arrive.
  static void detach(const Observer& observer);

  static bool any() { return any_.load(std::memory_order_relaxed); }
  static bool want_sites() { return want_sites_.load(std::memory_order_relaxed); }
  static bool want_tensors() { return want_tensors_.load(std::memory_order_relaxed); }

  // For example, notify(&Observer::task_starting, stream, task).
  template <typename Event, typename... Arguments>
  static void notify(Event event, Arguments&&... arguments) {
    if (!any()) return;
    const std::shared_ptr<const List> list = attached();
    for (const auto& observer : *list) (observer.get()->*event)(arguments...);
  }

 private:
  using List = std::vector<std::shared_ptr<Observer>>;

  static std::shared_ptr<const List> attached();
  static void publish(List list);

  static std::atomic<bool> any_;
  static std::atomic<bool> want_sites_;
  static std::atomic<bool> want_tensors_;
};

}  // namespace softnpu
