#include "runtime/event.h"

#include <atomic>
#include <utility>

namespace softnpu {

void Event::record(Stream& stream) {
  Task task{.name = "EventRecord", .kind = TaskKind::kEventRecord};
  follow(task);
  scheduler_.launch(stream, std::move(task));
}

void Event::follow(Task& task) {
  task.raises = signal_ = std::make_shared<Signal>(Signal{.label = "an Event"});
}

void Event::make_wait(Stream& stream) const {
  if (signal_)
    scheduler_.launch(stream,
                      {.name = "EventWait", .kind = TaskKind::kEventWait, .awaits = signal_});
}

bool Event::query() const {
  return !signal_ || scheduler_.query(*signal_);
}

void Event::synchronize() const {
  // A copy, since the wait lets other threads run and they may record again.
  if (const auto signal = signal_) scheduler_.synchronize(*signal);
}

double Event::milliseconds_until(const Event& end) const {
  if (!signal_ || !end.signal_) {
    throw Error(ErrorCode::kBadValue,
                "Both events must be recorded before calculating elapsed time.");
  }
  return std::chrono::duration<double, std::milli>(end.reached_at() - reached_at()).count();
}

std::chrono::steady_clock::time_point Event::reached_at() const {
  const auto signal = signal_;
  if (!signal)
    throw Error(ErrorCode::kBadValue, "The event must be recorded before it has a time.");
  scheduler_.synchronize(*signal);
  return signal->raised_at;
}

ExternalEvent::ExternalEvent(Scheduler& scheduler) : scheduler_(scheduler) {
  static std::atomic<int> created = 0;
  signal_ = std::make_shared<Signal>(
      Signal{.label = concat("ExternalEvent ", ++created), .lowered_by_wait = true});
}

void ExternalEvent::record(Stream& stream) {
  waited_since_record_ = false;
  scheduler_.launch(
      stream, {.name = "ExternalEventRecord", .kind = TaskKind::kEventRecord, .raises = signal_});
}

void ExternalEvent::make_wait(Stream& stream) {
  if (std::exchange(waited_since_record_, true)) {
    throw Error(ErrorCode::kInternal,
                "A single record operation cannot be associated with multiple wait operations: ",
                signal_->label, " was waited on twice with no record between.");
  }
  scheduler_.launch(stream,
                    {.name = "ExternalEventWait", .kind = TaskKind::kEventWait, .awaits = signal_});
}

}  // namespace softnpu
