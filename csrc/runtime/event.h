// The two kinds of event. Neither is safe to record from two threads at once.
#pragma once

#include <memory>

#include "runtime/scheduler.h"

namespace softnpu {

// Each record makes a new signal and each wait keeps the one it saw, so recording again cannot
// disturb an earlier wait. Before the first record it counts as complete.
class Event {
 public:
  explicit Event(Scheduler& scheduler) : scheduler_(scheduler) {}

  void record(Stream& stream);
  void make_wait(Stream& stream) const;
  // These make a task wait for the event before its body, or record the event after it.
  void precede(Task& task) const { task.awaits = signal_; }
  void follow(Task& task);
  void reset() { signal_ = nullptr; }
  bool query() const;
  void synchronize() const;
  // Waits for both events.
  double milliseconds_until(const Event& end) const;
  // Waits for the event, and returns the time at which its stream reached it.
  std::chrono::steady_clock::time_point reached_at() const;

 private:
  Scheduler& scheduler_;
  std::shared_ptr<Signal> signal_;
};

// One bit on the device. A stream may wait before anything records, and passing a wait clears the
// bit, so two records before a wait count as one.
class ExternalEvent {
 public:
  explicit ExternalEvent(Scheduler& scheduler);

  void record(Stream& stream);
  void make_wait(Stream& stream);

 private:
  Scheduler& scheduler_;
  std::shared_ptr<Signal> signal_;
  bool waited_since_record_ = false;
};

}  // namespace softnpu
