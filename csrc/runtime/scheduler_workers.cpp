// The scheduler's queues, and the threads that serve them.

#include <algorithm>
#include <chrono>
#include <iostream>
#include <utility>

#include "runtime/fault.h"
#include "runtime/scheduler.h"
#include "runtime/wait_hook.h"

namespace softnpu {
namespace {

constexpr std::chrono::milliseconds kIdle{5};

}  // namespace

void Scheduler::enqueue(Stream& stream, Task task) {
  if (stream.queue_.empty()) backlog_.push_back(&stream);
  const Position position{&stream, ++stream.queued_};
  if (task.raises) task.raises->last_queued_raise = position;
  // Other ranks wait for a collective, so even the lazy schedule has to run it.
  if (task.kind == TaskKind::kCollective) stream.demanded_ = position.tasks;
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
  // A stream that waits for an event may grow without bound, since the caller may be the one who
  // will record it.
  block_until(lock, [&] { return stream.queue_.size() < kQueueDepth || is_held(stream); });
}

void Scheduler::work(Worker worker) {
  turns_held_here_ = 1;  // A worker only ever waits from inside a task.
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

// The scheduling policy. Streams are served round robin, a task at a time; the random schedule
// picks any stream that can move. Under the lazy and random schedules, a stream whose result the
// host wants passes that demand on to the streams that it waits for.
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
  const bool at_random =
      options_.schedule == Schedule::kRandom && std::ranges::any_of(backlog_, is_wanted);
  Stream* chosen = nullptr;
  std::uint64_t candidates = 0;
  for (Stream* stream : backlog_) {
    if (stream->busy_ || stream->claimants_ > 0 || is_held(*stream) ||
        stream->queue_.front().worker != worker)
      continue;
    if (!at_random && is_wanted(stream)) return stream;
    if (at_random && random_() % ++candidates == 0) chosen = stream;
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

void Scheduler::shut_down(bool exiting) {
  Lock lock(mutex_);
  stopping_ = true;
  for (auto& [worker, running] : workers_) {
    running.work_arrived.notify_one();
    std::thread thread = std::move(running.thread);
    if (!thread.joinable()) continue;
    lock.unlock();
    if (exiting && (worker != kExecutor || executor_abandoned_)) {
      thread.detach();
    } else {
      thread.join();
    }
    lock.lock();
  }
  for (const auto& fault : std::exchange(faults_, {})) {
    if (!fault->reported) std::cerr << "softnpu: never synchronised: " << fault->message << '\n';
  }
  if (const std::string race = checker_ ? checker_->take_report() : ""; !race.empty())
    std::cerr << race << '\n';
}

}  // namespace softnpu
