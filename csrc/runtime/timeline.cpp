#include "runtime/timeline.h"

#include <mutex>
#include <utility>

namespace softnpu {
namespace {

struct Recording {
  std::mutex mutex;
  std::vector<Timeline::Span> spans;
};

Recording& recording() {
  static auto* instance = new Recording;  // Never destroyed: tasks may run during exit.
  return *instance;
}

thread_local std::vector<std::uint64_t> open_calls;

}  // namespace

std::atomic<bool> Timeline::recording_ = false;

void Timeline::start() {
  const std::lock_guard lock(recording().mutex);
  recording().spans.clear();
  recording_ = true;
}

std::vector<Timeline::Span> Timeline::stop() {
  const std::lock_guard lock(recording().mutex);
  recording_ = false;
  return std::exchange(recording().spans, {});
}

void Timeline::add(Span span) {
  span.end = Clock::now();
  const std::lock_guard lock(recording().mutex);
  if (recording_) recording().spans.push_back(span);
}

void Timeline::enter_call(std::uint64_t number) {
  open_calls.push_back(number);
}

void Timeline::leave_call() {
  if (!open_calls.empty()) open_calls.pop_back();
}

std::uint64_t Timeline::innermost_call() {
  return open_calls.empty() ? 0 : open_calls.back();
}

}  // namespace softnpu
