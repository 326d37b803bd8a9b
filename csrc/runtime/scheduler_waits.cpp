// The host's side of the scheduler: synchronises, queries, and the report of a wait that cannot
// end.

#include <chrono>
#include <unordered_map>
#include <utility>

#include "runtime/fault.h"
#include "runtime/scheduler.h"
#include "runtime/wait_hook.h"

namespace softnpu {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds kNap{20};

// Source of the code: vllm-project/vllm-ascend, issue 16736.
void forbid_capture(const Stream& stream, std::string_view purpose) {
  if (stream.recorder == nullptr) return;
  throw Error(ErrorCode::kDeviceFault,
              "NPU function error: error code is 107027, the stream is captured. ", purpose,
              " has to wait for ", stream.label(),
              ", but nothing runs during a graph capture or update. Keep values and shapes on the "
              "device, or move this out of the capture.");
}

void forbid_capture(const Signal& signal) {
  if (signal.capture == nullptr) return;
  throw Error(ErrorCode::kDeviceFault,
              "NPU function error: error code is 107027, the stream is captured. "
              "The host cannot wait for an event that was recorded in a capture.");
}

}  // namespace

void Scheduler::synchronize(Stream& stream, std::string_view purpose) {
  UserKernelScope::forbid(purpose);
  forbid_capture(stream, purpose);
  wait_until_reached(stream.end());
  const Lock lock(mutex_);
  notify_synchronized(stream);
  report_race();
  if (const auto fault = std::exchange(stream.fault_, nullptr)) fault->report();
}

void Scheduler::synchronize(Signal& signal) {
  UserKernelScope::forbid("An event's synchronize");
  Lock lock(mutex_);
  forbid_capture(signal);
  demand(signal.last_queued_raise);
  block_until(lock, [&] { return signal.raised; });
  Observers::notify(&Observer::signal_synchronized, signal);
  report_race();
  if (signal.fault) signal.fault->report();
}

void Scheduler::notify_synchronized(const Stream& stream) {
  Observers::notify(&Observer::stream_synchronized, stream, backlog_.empty() && turns_held_ == 0);
}

void Scheduler::report_race() {
  const std::string race = checker_ ? checker_->take_report() : "";
  if (!race.empty()) throw Error(ErrorCode::kDeviceFault, race);
}

void Scheduler::wait_for_device(int device) {
  Lock lock(mutex_);
  std::vector<Position> ends;
  for (Stream* stream : backlog_) {
    if (stream->device() == device) ends.push_back(stream->end());
  }
  lock.unlock();
  for (; !ends.empty(); ends.pop_back()) wait_until_reached(ends.back());
}

void Scheduler::wait_until_reached(Position position) {
  if (position.stream->reached(position.tasks)) return;
  UserKernelScope::forbid("A wait for a stream");
  Lock lock(mutex_);
  demand(position);
  block_until(lock, [&] { return position.stream->reached(position.tasks); });
}

// Plays the queues forward without running anything, until the stream is empty or nothing moves.
bool Scheduler::can_drain(Stream& stream) {
  const Lock lock(mutex_);
  if (stream.recorder != nullptr || (stream.busy_ && turns_held_here_ > 0)) return false;
  const auto may_block = [](const Task* task) {
    return task != nullptr && task->worker != kExecutor;
  };
  if (may_block(stream.running_)) return false;

  std::unordered_map<const Signal*, bool> raised;
  const auto is_raised = [&](const Signal& signal) -> bool& {
    const Stream* source = signal.last_queued_raise.stream;
    const Task* running = source != nullptr ? source->running_ : nullptr;
    const bool rising =
        running != nullptr && running->raises.get() == &signal && !may_block(running);
    return raised.try_emplace(&signal, signal.raised || rising).first->second;
  };
  std::unordered_map<const Stream*, std::size_t> passed;
  for (bool moved = true; passed[&stream] < stream.queue_.size();) {
    if (!std::exchange(moved, false)) return false;
    for (const Stream* other : backlog_) {
      if (may_block(other->running_)) continue;
      for (std::size_t& next = passed[other]; next < other->queue_.size(); ++next) {
        const Task& task = other->queue_[next];
        if (may_block(&task) || (task.awaits && !is_raised(*task.awaits))) break;
        if (task.awaits && task.awaits->lowered_by_wait) is_raised(*task.awaits) = false;
        if (task.raises) is_raised(*task.raises) = true;
        moved = true;
      }
    }
  }
  return true;
}

bool Scheduler::query(Stream& stream) {
  forbid_capture(stream, "A query");
  const Lock lock(mutex_);
  demand(stream.end());
  const bool done = stream.reached(stream.queued_);
  if (done) notify_synchronized(stream);
  return done;
}

bool Scheduler::query(Signal& signal) {
  const Lock lock(mutex_);
  forbid_capture(signal);
  demand(signal.last_queued_raise);
  if (signal.raised) Observers::notify(&Observer::signal_synchronized, signal);
  return signal.raised;
}

// Returns, or throws, with the lock held.
void Scheduler::block_until(Lock& lock, const std::function<bool()>& done) {
  std::uint64_t turns_seen = turns_ended_;
  Clock::time_point last_movement = Clock::now();
  while (!done()) {
    if (turns_seen != turns_ended_ || turns_held_ > turns_held_here_) {
      turns_seen = turns_ended_;
      last_movement = Clock::now();
    } else if (Clock::now() - last_movement > options_.stall_timeout) {
      throw Error(ErrorCode::kTimeout, describe_stall());
    }
    lock.unlock();
    try {
      nap_through_hook([&] {
        Lock napping(mutex_);
        progress_made_.wait_for(napping, kNap, done);
      });
    } catch (...) {
      lock.lock();
      throw;
    }
    lock.lock();
  }
}

std::string Scheduler::describe_stall() const {
  std::string text = concat("NPU wait timed out, error code is 107020: nothing has run for ",
                            options_.stall_timeout.count(), " s (SOFTNPU_TIMEOUT).");
  for (const Stream* stream : backlog_) {
    if (!is_held(*stream)) continue;
    const Signal& signal = *stream->queue_.front().awaits;
    const Position raise = signal.last_queued_raise;
    const bool pending = raise.stream != nullptr && !raise.stream->reached(raise.tasks);
    text += concat("\n  ", stream->label(), " waits for ", signal.label, ", which ",
                   pending ? "is queued to be recorded on " + raise.stream->label()
                           : "nothing has been asked to record");
    if (signal.merged)
      text += "; it is one bit, and two records before its last wait merged into one";
  }
  return text;
}

}  // namespace softnpu
