#include "runtime/scheduler.h"

#include <algorithm>
#include <chrono>
#include <iostream>
#include <span>
#include <unordered_map>
#include <utility>

#include "runtime/timeline.h"
#include "runtime/trace.h"
#include "runtime/wait_hook.h"

namespace softnpu {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds kNap{20};
constexpr std::chrono::milliseconds kIdle{5};

// A thread that waits while it holds a turn is not running anything.
thread_local int turns_held_here = 0;

// 507035 is the code of a vector-core exception, which is how the chip reports a bad index.
constexpr int kVectorCoreException = 507035;
constexpr int kInvalidParameter = 161002;

std::string describe_fault(const Stream& stream, const Task& task, int code, const char* cause) {
  if (carries_collectives(task.worker)) {
    return concat("HCCL function error: ", task.name, " on npu:", stream.device(),
                  " failed: ", cause);
  }
  return concat("NPU function error: task ", task.name, " on ", stream.label(),
                " failed, error code is ", code, ": ", cause,
                "\nTasks run asynchronously, so the call that raises this may not be the one at "
                "fault. Set ASCEND_LAUNCH_BLOCKING=1 to stop at the launch.");
}

// Call this while handling what the task's body threw.
Fault current_fault(const Stream& stream, const Task& task) {
  try {
    throw;
  } catch (const ArgumentError& error) {
    return {.message = describe_fault(stream, task, kInvalidParameter, error.what()),
            .at_launch = error.cause};
  } catch (const WorkspaceError& error) {
    return {.message = error.what(), .at_launch = error.cause, .at_synchronize = error.cause};
  } catch (const std::exception& error) {
    return {.message = describe_fault(stream, task, kVectorCoreException, error.what())};
  }
}

void run_for_caller(const Task& task) {
  try {
    task.body();
  } catch (const ArgumentError& error) {
    if (error.cause) std::rethrow_exception(error.cause);
    throw;
  } catch (const WorkspaceError& error) {
    std::rethrow_exception(error.cause);
  }
}

void report(const std::shared_ptr<Fault>& fault) {
  if (!fault || std::exchange(fault->reported, true)) return;
  if (fault->at_synchronize) std::rethrow_exception(fault->at_synchronize);
  throw Error(ErrorCode::kDeviceFault, fault->message);
}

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

Scheduler::Turn::Turn(Scheduler& scheduler, Stream* stream)
    : scheduler_(scheduler), stream_(stream) {
  if (stream_ == nullptr) return;
  scheduler_.take_turn(*stream_);
  ++turns_held_here;
}

void Scheduler::Turn::release() {
  if (stream_ == nullptr) return;
  --turns_held_here;
  const Lock lock(scheduler_.mutex_);
  scheduler_.end_turn(*std::exchange(stream_, nullptr));
}

void Scheduler::launch(Stream& stream, Task task) {
  Trace::note({task.name, stream.device(), stream.id()});
  task.caller = Timeline::caller();
  if (checker_) checker_->launched(task, Checker::site());
  // A wait is exempt from blocking launches: its signal may be raised by this thread, later.
  const bool blocking = options_.launch_blocking && !task.awaits;
  {
    Lock lock(mutex_);
    Recorder* recorder = stream.recorder;
    if (recorder == nullptr && task.awaits) recorder = task.awaits->capture;
    if (recorder != nullptr) return recorder->record(stream, task);
    if (can_run_inline(stream, task)) {
      take_turn(stream);
      const std::exception_ptr rejection = run(lock, stream, task, /*in_launch=*/true);
      end_turn(stream);
      if (rejection) std::rethrow_exception(rejection);
    } else {
      enqueue(stream, std::move(task));
      wake_workers();
      wait_for_room(lock, stream);
    }
  }
  if (blocking) synchronize(stream);
}

void Scheduler::launch_together(std::vector<std::pair<Stream*, Task>> tasks) {
  Stream& first = *tasks.at(0).first;
  if (checker_) {
    const char* site = Checker::site();
    for (auto& [stream, task] : tasks) checker_->launched(task, site);
  }
  {
    Lock lock(mutex_);
    for (auto& [stream, task] : tasks) {
      task.caller = Timeline::caller();
      enqueue(*stream, std::move(task));
    }
    wake_workers();
    wait_for_room(lock, first);
  }
  if (options_.launch_blocking) synchronize(first);
}

void Scheduler::launch_and_wait(Stream& stream, Task& task) {
  Turn turn = wait_for_turn(stream, task.name);
  Trace::note({task.name, stream.device(), stream.id()});
  const Timeline::Timer timer(task.name, stream, Timeline::caller());
  if (!checker_) return run_for_caller(task);
  checker_->launched(task, Checker::site());
  checker_->starting(stream, task);
  run_for_caller(task);
  checker_->ran(stream, task, task);
  checker_->observed(stream, /*all_idle=*/false);
  turn.release();
  report_race();
}

void Scheduler::launch_unseen(Stream& stream, Task task) {
  if (checker_) checker_->launched(task, nullptr);
  Lock lock(mutex_);
  if (stream.recorder != nullptr) return;
  if (stream.queue_.empty() && !stream.busy_) {
    take_turn(stream);
    run(lock, stream, task);
    return end_turn(stream);
  }
  enqueue(stream, std::move(task));
  wake_workers();
}

Scheduler::Turn Scheduler::try_turn(Stream& stream) {
  const Lock lock(mutex_);
  return {*this, is_idle(stream) ? &stream : nullptr};
}

Scheduler::Turn Scheduler::wait_for_turn(Stream& stream, std::string_view purpose) {
  synchronize(stream, purpose);
  // What is queued now came from other threads after this call began, so it may be overtaken.
  Lock lock(mutex_);
  ++stream.claimants_;
  try {
    block_until(lock, [&] { return !stream.busy_; });
  } catch (...) {
    --stream.claimants_;
    wake_workers();
    throw;
  }
  --stream.claimants_;
  return {*this, &stream};
}

void Scheduler::synchronize(Stream& stream, std::string_view purpose) {
  forbid_capture(stream, purpose);
  wait_until_reached(stream.end());
  const Lock lock(mutex_);
  observe(stream);
  report_race();
  report(std::exchange(stream.fault_, nullptr));
}

void Scheduler::synchronize(Signal& signal) {
  Lock lock(mutex_);
  forbid_capture(signal);
  demand(signal.last_queued_raise);
  block_until(lock, [&] { return signal.raised; });
  if (checker_) checker_->observed(signal);
  report_race();
  report(signal.fault);
}

void Scheduler::observe(const Stream& stream) {
  if (checker_) checker_->observed(stream, backlog_.empty() && turns_held_ == 0);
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
  Lock lock(mutex_);
  demand(position);
  block_until(lock, [&] { return position.stream->reached(position.tasks); });
}

// Plays the queues forward without running anything, until the stream is empty or nothing moves.
bool Scheduler::can_drain(Stream& stream) {
  const Lock lock(mutex_);
  if (stream.recorder != nullptr || (stream.busy_ && turns_held_here > 0)) return false;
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
  if (done) observe(stream);
  return done;
}

bool Scheduler::query(Signal& signal) {
  const Lock lock(mutex_);
  forbid_capture(signal);
  demand(signal.last_queued_raise);
  if (checker_ && signal.raised) checker_->observed(signal);
  return signal.raised;
}

std::shared_ptr<const MemoryPool> Scheduler::pool_of(const Stream& stream) {
  if (stream.recorder == nullptr) return nullptr;
  const Lock lock(mutex_);
  const Recorder* recorder = stream.recorder;
  return recorder != nullptr ? recorder->pool() : nullptr;
}

void Scheduler::shut_down(bool exiting) {
  Lock lock(mutex_);
  stopping_ = true;
  for (auto& [worker, running] : workers_) {
    running.work_arrived.notify_one();
    std::thread thread = std::move(running.thread);
    if (!thread.joinable()) continue;
    lock.unlock();
    exiting&& worker != kExecutor ? thread.detach() : thread.join();
    lock.lock();
  }
  for (const auto& fault : std::exchange(faults_, {})) {
    if (!fault->reported) std::cerr << "softnpu: never synchronised: " << fault->message << '\n';
  }
  if (const std::string race = checker_ ? checker_->take_report() : ""; !race.empty())
    std::cerr << race << '\n';
}

bool Scheduler::is_idle(const Stream& stream) const {
  return options_.schedule == Schedule::kEager && stream.queue_.empty() && !stream.busy_ &&
         stream.claimants_ == 0 && stream.recorder == nullptr;
}

bool Scheduler::can_run_inline(const Stream& stream, const Task& task) const {
  return task.worker == kExecutor && is_idle(stream) && (!task.awaits || task.awaits->raised);
}

void Scheduler::enqueue(Stream& stream, Task task) {
  if (stream.queue_.empty()) backlog_.push_back(&stream);
  const Position position{&stream, ++stream.queued_};
  if (task.raises) task.raises->last_queued_raise = position;
  if (carries_collectives(task.worker)) stream.demanded_ = position.tasks;
  if (!stopping_ && !workers_.contains(task.worker)) {
    workers_[task.worker].thread = std::thread(&Scheduler::work, this, task.worker);
  }
  stream.queue_.push_back(std::move(task));
}

void Scheduler::wake_workers() {
  for (const Stream* stream : backlog_) {
    const auto found = workers_.find(stream->queue_.front().worker);
    if (!stream->busy_ && found != workers_.end()) found->second.work_arrived.notify_one();
  }
}

void Scheduler::wait_for_room(Lock& lock, Stream& stream) {
  if (stream.queue_.size() < kQueueDepth) return;
  demand(stream.end());
  // A held stream may grow without bound: the caller may be the one who will release it.
  block_until(lock, [&] { return stream.queue_.size() < kQueueDepth || is_held(stream); });
}

void Scheduler::take_turn(Stream& stream) {
  stream.busy_ = true;
  ++turns_held_;
}

void Scheduler::end_turn(Stream& stream) {
  stream.busy_ = false;
  --turns_held_;
  ++turns_ended_;
  wake_workers();
  progress_made_.notify_all();
}

// Returns the exception that the launch should throw, if `in_launch` and there is one.
std::exception_ptr Scheduler::run(Lock& lock, Stream& stream, Task& task, bool in_launch) {
  std::exception_ptr rejection;
  if (checker_) checker_->starting(stream, task);
  if (task.awaits) {
    if (task.awaits->lowered_by_wait) task.awaits->raised = false;
    keep_fault(stream, task.awaits->fault);
  }
  if (task.body || task.group) {
    lock.unlock();
    const std::shared_ptr<Fault> fault = run_bodies(stream, task);
    // Freeing a task's arguments can be slow, so that too happens outside the lock.
    task.body = nullptr;
    task.group = nullptr;
    task.accesses.clear();
    lock.lock();
    if (in_launch && fault) rejection = fault->at_launch;
    if (!rejection) keep_fault(stream, fault);
  }
  if (checker_) checker_->finished(stream, task);
  if (task.raises) {
    task.raises->merged = std::exchange(task.raises->raised, true);
    task.raises->raised_at = Clock::now();
    task.raises->fault = stream.fault_;
  }
  return rejection;
}

// Gives the first fault. The tasks of a group go on after one, as a stream's do.
std::shared_ptr<Fault> Scheduler::run_bodies(const Stream& stream, const Task& task) const {
  const TaskGroup::Tasks grouped = task.group ? task.group->tasks() : nullptr;
  std::shared_ptr<Fault> fault;
  for (const Task& step : grouped ? std::span(*grouped) : std::span(&task, 1)) {
    if (grouped && stopping_) break;
    try {
      const Timeline::Timer timer(step.name, stream, task.caller);
      step.body();
    } catch (const std::exception&) {
      if (!fault) fault = std::make_shared<Fault>(current_fault(stream, step));
    }
    if (checker_) checker_->ran(stream, task, step);
  }
  return fault;
}

// A stream keeps its first fault: later ones are usually its consequences.
void Scheduler::keep_fault(Stream& stream, const std::shared_ptr<Fault>& fault) {
  if (!fault || fault->reported || (stream.fault_ && !stream.fault_->reported)) return;
  stream.fault_ = fault;
  std::erase_if(faults_, [&](const auto& kept) { return kept->reported || kept == fault; });
  faults_.push_back(fault);
}

void Scheduler::work(Worker worker) {
  turns_held_here = 1;  // It can only wait from within a task.
  Lock lock(mutex_);
  std::condition_variable& work_arrived = workers_.at(worker).work_arrived;
  bool has_computed = false;
  while (!stopping_) {
    Stream* stream = next_runnable(worker);
    if (stream == nullptr) {
      if (!has_computed) {
        work_arrived.wait(lock);
      } else if (work_arrived.wait_for(lock, kIdle) == std::cv_status::timeout) {
        has_computed = false;
        lock.unlock();
        call_idle_hook();
        lock.lock();
      }
      continue;
    }
    has_computed = worker == kExecutor;
    Task task = std::move(stream->queue_.front());
    stream->queue_.pop_front();
    std::erase(backlog_, stream);
    if (!stream->queue_.empty()) backlog_.push_back(stream);
    take_turn(*stream);
    stream->running_ = &task;
    run(lock, *stream, task);
    stream->running_ = nullptr;
    ++stream->finished_;
    end_turn(*stream);
  }
}

// The scheduling policy: streams take turns a task at a time, or under the random schedule draw
// lots.
Stream* Scheduler::next_runnable(Worker worker) {
  const auto is_wanted = [&](const Stream* stream) {
    return options_.schedule == Schedule::kEager || !stream->reached(stream->demanded_);
  };
  for (bool demand_grew = options_.schedule != Schedule::kEager;
       std::exchange(demand_grew, false);) {
    for (const Stream* stream : backlog_) {
      if (is_wanted(stream) && is_held(*stream))
        demand_grew |= demand(stream->queue_.front().awaits->last_queued_raise);
    }
  }
  const bool draws =
      options_.schedule == Schedule::kRandom && std::ranges::any_of(backlog_, is_wanted);
  Stream* chosen = nullptr;
  std::uint64_t candidates = 0;
  for (Stream* stream : backlog_) {
    if (stream->busy_ || stream->claimants_ > 0 || is_held(*stream) ||
        stream->queue_.front().worker != worker)
      continue;
    if (!draws && is_wanted(stream)) return stream;
    if (draws && random_() % ++candidates == 0) chosen = stream;
  }
  return chosen;
}

bool Scheduler::is_held(const Stream& stream) {
  if (stream.queue_.empty()) return false;
  const auto& signal = stream.queue_.front().awaits;
  return signal && !signal->raised;
}

bool Scheduler::demand(Position position) {
  if (position.stream == nullptr || position.tasks <= position.stream->demanded_) return false;
  position.stream->demanded_ = position.tasks;
  if (options_.schedule != Schedule::kEager) wake_workers();
  return true;
}

// Returns, or throws, with the lock held.
void Scheduler::block_until(Lock& lock, const std::function<bool()>& done) {
  std::uint64_t turns_seen = turns_ended_;
  Clock::time_point last_movement = Clock::now();
  while (!done()) {
    if (turns_seen != turns_ended_ || turns_held_ > turns_held_here) {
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
