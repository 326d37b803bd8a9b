// Launching a task and running it. The queues are in scheduler_workers.cpp, and the host's waits in
// scheduler_waits.cpp.

#include "runtime/scheduler.h"

#include <chrono>
#include <span>
#include <utility>

#include "runtime/fault.h"
#include "runtime/observer.h"
#include "runtime/pages.h"

namespace softnpu {
namespace {

thread_local int user_kernels_here = 0;

const Site* site_if_wanted() {
  return Observers::want_sites() ? user_site() : nullptr;
}

void announce(const Stream& stream, Task& task, const Site* site) {
  task.origin.site = site;
  Observers::notify(&Observer::task_launched, stream, task);
}

// Returns what the caller of launch_and_wait should see thrown, if anything.
std::exception_ptr run_for_caller(const Scheduler& scheduler, const Task& task) {
  try {
    scheduler.run_body(task);
    return nullptr;
  } catch (const ArgumentError& error) {
    return error.cause ? error.cause : std::current_exception();
  } catch (const WorkspaceError& error) {
    return error.cause;
  } catch (const std::exception&) {
    return std::current_exception();
  }
}

}  // namespace

UserKernelScope::UserKernelScope() {
  ++user_kernels_here;
}

UserKernelScope::~UserKernelScope() {
  --user_kernels_here;
}

void UserKernelScope::forbid(std::string_view what) {
  if (user_kernels_here == 0) return;
  throw Error(ErrorCode::kNotSupported, "A task's body cannot use the device: ", what,
              " was called from inside one. Compute on the CPU tensors that the body is given.");
}

thread_local int Scheduler::turns_held_here_ = 0;

Scheduler::Scheduler(SchedulerOptions options)
    : options_(options),
      checker_(options.check ? std::make_shared<Checker>() : nullptr),
      dry_run_(options.dry ? std::make_unique<DryRun>() : nullptr),
      random_(options.seed) {
  if (checker_) Observers::attach(checker_);
}

Scheduler::~Scheduler() {
  shut_down();
  if (checker_) Observers::detach(*checker_);
}

class Scheduler::HostTurn {
 public:
  HostTurn(Scheduler& scheduler, Stream& stream, std::string_view purpose)
      : scheduler_(scheduler), stream_(stream) {
    scheduler.synchronize(stream, purpose);
    // What is queued now came from other threads after this call began, so it may be overtaken.
    Lock lock(scheduler.mutex_);
    ++stream.claimants_;
    try {
      scheduler.block_until(lock, [&] { return !stream.busy_; });
    } catch (...) {
      --stream.claimants_;
      scheduler.wake_workers();
      throw;
    }
    --stream.claimants_;
    scheduler.take_turn(stream);
    ++turns_held_here_;
  }
  ~HostTurn() {
    --turns_held_here_;
    const Lock lock(scheduler_.mutex_);
    scheduler_.end_turn(stream_);
  }
  HostTurn(const HostTurn&) = delete;
  HostTurn& operator=(const HostTurn&) = delete;

 private:
  Scheduler& scheduler_;
  Stream& stream_;
};

void Scheduler::launch(Stream& stream, Task task) {
  UserKernelScope::forbid(task.name);
  announce(stream, task, site_if_wanted());
  // A wait is exempt from blocking launches, because this thread may record its event later.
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
  UserKernelScope::forbid(tasks.front().second.name);
  const Site* site = site_if_wanted();
  for (auto& [stream, task] : tasks) announce(*stream, task, site);
  {
    Lock lock(mutex_);
    for (auto& [stream, task] : tasks) enqueue(*stream, std::move(task));
    wake_workers();
    wait_for_room(lock, first);
  }
  if (options_.launch_blocking) synchronize(first);
}

void Scheduler::launch_and_wait(Stream& stream, Task& task) {
  const Site* site = site_if_wanted();
  const HostTurn turn(*this, stream, task.name);
  announce(stream, task, site);
  Observers::notify(&Observer::task_starting, stream, task);
  Observers::notify(&Observer::step_starting, stream, task, task);
  const std::exception_ptr error = run_for_caller(*this, task);
  Observers::notify(&Observer::step_finished, stream, task, task);
  Observers::notify(&Observer::task_finished, stream, task);
  Observers::notify(&Observer::stream_synchronized, stream, /*all_idle=*/false);
  if (error) std::rethrow_exception(error);
  report_race();
}

std::shared_ptr<const MemoryPool> Scheduler::pool_of(const Stream& stream) {
  if (stream.recorder == nullptr) return nullptr;
  const Lock lock(mutex_);
  const Recorder* recorder = stream.recorder;
  return recorder != nullptr ? recorder->pool() : nullptr;
}

bool Scheduler::is_idle() {
  const Lock lock(mutex_);
  return backlog_.empty() && turns_held_ == 0;
}

bool Scheduler::can_run_inline(const Stream& stream, const Task& task) const {
  const bool idle = stream.queue_.empty() && !stream.busy_ && stream.claimants_ == 0;
  return options_.schedule == Schedule::kEager && idle && task.worker == kExecutor &&
         (!task.awaits || task.awaits->raised);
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
  Observers::notify(&Observer::task_starting, stream, task);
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
    task.dry_run = nullptr;
    task.accesses.clear();
    lock.lock();
    if (in_launch && fault) rejection = fault->at_launch;
    if (!rejection) keep_fault(stream, fault);
  }
  Observers::notify(&Observer::task_finished, stream, task);
  if (task.raises) {
    task.raises->merged = std::exchange(task.raises->raised, true);
    task.raises->raised_at = std::chrono::steady_clock::now();
    task.raises->fault = stream.fault_;
  }
  return rejection;
}

void Scheduler::run_body(const Task& task) const {
  if (dry_run_) return dry_run_->run(task);
  require_pages(task.accesses);
  task.body();
}

// Returns the first fault. The rest of a group still runs after one, as the rest of a stream does.
std::shared_ptr<Fault> Scheduler::run_bodies(const Stream& stream, const Task& task) const {
  const TaskGroup::Tasks grouped = task.group ? task.group->tasks() : nullptr;
  std::shared_ptr<Fault> fault;
  for (const Task& step : grouped ? std::span(*grouped) : std::span(&task, 1)) {
    if (grouped && stopping_) break;
    Observers::notify(&Observer::step_starting, stream, task, step);
    try {
      run_body(step);
    } catch (...) {
      std::shared_ptr<Fault> thrown = Fault::from_current_exception(stream, step);
      if (!fault) fault = std::move(thrown);
    }
    Observers::notify(&Observer::step_finished, stream, task, step);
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

}  // namespace softnpu
