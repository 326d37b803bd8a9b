#include "runtime/timeline.h"

#include <utility>

namespace softnpu {
namespace {

thread_local std::vector<std::uint64_t> open_calls;

}  // namespace

void Timeline::enter_call(std::uint64_t id) {
  open_calls.push_back(id);
}

void Timeline::leave_call() {
  if (!open_calls.empty()) open_calls.pop_back();
}

std::vector<Timeline::Span> Timeline::take() {
  const std::lock_guard lock(mutex_);
  return std::exchange(spans_, {});
}

void Timeline::task_launched(const Stream& /*stream*/, Task& task) {
  task.origin.caller = open_calls.empty() ? 0 : open_calls.back();
}

void Timeline::step_starting(const Stream& stream, const Task& /*task*/, const Task& step) {
  if (step.kind == TaskKind::kInternal) return;
  const std::lock_guard lock(mutex_);
  running_since_[&stream] = Clock::now();
}

void Timeline::step_finished(const Stream& stream, const Task& task, const Task& step) {
  const Clock::time_point end = Clock::now();
  const std::lock_guard lock(mutex_);
  if (const auto start = running_since_.extract(&stream))
    spans_.push_back({step.name, step.kind, &stream, task.origin.caller, start.mapped(), end});
}

}  // namespace softnpu
