// Runs the tasks of every stream, in each stream's order.
//
// A stream's tasks run one at a time, by whichever thread holds its turn: the launching thread if
// the stream is idle, otherwise the task's worker. Nearly all name the one executor thread. A
// thread per stream would give each its own OpenMP team and oversubscribe the cores. One lock
// guards all streams and signals; it is never held while a task runs. Every method may be called
// from any thread.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "runtime/checker.h"
#include "runtime/dry_run.h"
#include "runtime/recorder.h"
#include "runtime/settings.h"
#include "runtime/stream.h"
#include "runtime/task.h"

namespace softnpu {

// Surrounds a body that the user wrote. While one lives, a launch or a wait on this thread throws,
// because it could end up waiting for the very task that it is called from.
class UserKernelScope {
 public:
  UserKernelScope();
  ~UserKernelScope();
  UserKernelScope(const UserKernelScope&) = delete;
  UserKernelScope& operator=(const UserKernelScope&) = delete;

  // Throws if this thread is inside one. `what` is the launch or the wait.
  static void forbid(std::string_view what);
};

class Scheduler {
 public:
  // Launching waits while a stream that can move has this many tasks queued.
  static constexpr std::size_t kQueueDepth = 4096;

  explicit Scheduler(SchedulerOptions options);
  ~Scheduler();
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  // Runs the task now or later; either way, what it throws becomes the stream's fault. The
  // exceptions to that are ArgumentError and WorkspaceError.
  void launch(Stream& stream, Task task);
  // Synchronises, then runs the task on this thread. Its body may borrow the caller's memory, and
  // may add to the task's accesses while it runs. What it throws reaches the caller.
  void launch_and_wait(Stream& stream, Task& task);
  void launch_and_wait(Stream& stream, Task&& task) { launch_and_wait(stream, task); }

  // Queues tasks on several streams at once. None runs on this thread, which must stay free to
  // raise the signals that they wait for.
  void launch_together(std::vector<std::pair<Stream*, Task>> tasks);

  // These throw a fault that has not been reported yet, or an Error if the wait stalls or the
  // stream is being captured.
  void synchronize(Stream& stream, std::string_view purpose = "A synchronize");
  void synchronize(Signal& signal);
  // Waits without reporting faults.
  void wait_until_reached(Position position);
  // The same for all of a device's streams. It starts with the stream that got work last, so that
  // under the lazy schedule a consumer that forgot to wait overtakes its producer.
  void wait_for_device(int device);

  // Whether a synchronise is sure to finish with no further call from the host: the stream is not
  // being captured, and its work waits for no missing record, host callback or collective.
  bool can_drain(Stream& stream);

  // Whether no task of any stream is queued or running. An allocator may ask under its own lock.
  bool is_idle();

  bool query(Stream& stream);
  bool query(Signal& signal);

  // Lets the running tasks finish, drops the queued ones and prints faults that nobody collected.
  // At exit, a task that blocks may never finish, so only the executor is waited for.
  void shut_down(bool exiting = false);
  // Makes the shut-down at exit leave the executor behind too, for when its task cannot finish.
  void abandon_executor() { executor_abandoned_ = true; }

  using Lock = std::unique_lock<std::mutex>;
  // Hold this to change a stream's recorder, or the signals that a recorder holds.
  Lock lock() { return Lock(mutex_); }
  // The memory pool of the capture or update that the stream is in; null if it is in none.
  std::shared_ptr<const MemoryPool> pool_of(const Stream& stream);

  // Null unless SOFTNPU_CHECK is on.
  Checker* checker() const { return checker_.get(); }
  // Null unless SOFTNPU_DRY is on.
  DryRun* dry_run() const { return dry_run_.get(); }
  // Runs the task's body on this thread, outside any stream. A dry run may skip it.
  void run_body(const Task& task) const;

  // Reserves a thread for tasks that block.
  Worker add_worker() { return ++last_worker_; }

 private:
  struct Thread {
    std::thread thread;
    std::condition_variable work_arrived;
  };

  // While one lives, the stream's earlier work is done and the calling thread holds its turn.
  class HostTurn;

  bool can_run_inline(const Stream& stream, const Task& task) const;
  void enqueue(Stream& stream, Task task);
  void wait_for_room(Lock& lock, Stream& stream);
  void wake_workers();
  void take_turn(Stream& stream);
  void end_turn(Stream& stream);
  std::exception_ptr run(Lock& lock, Stream& stream, Task& task, bool in_launch = false);
  std::shared_ptr<Fault> run_bodies(const Stream& stream, const Task& task) const;
  void keep_fault(Stream& stream, const std::shared_ptr<Fault>& fault);

  void notify_synchronized(const Stream& stream);
  void report_race();

  void work(Worker worker);
  Stream* next_runnable(Worker worker);
  // Whether the stream's next task waits for a signal that is not raised.
  static bool is_held(const Stream& stream);
  // Lets the lazy and random schedules run the stream this far. Returns whether that is news.
  bool demand(Position position);

  void block_until(Lock& lock, const std::function<bool()>& done);
  std::string describe_stall() const;

  const SchedulerOptions options_;
  const std::shared_ptr<Checker> checker_;
  const std::unique_ptr<DryRun> dry_run_;
  std::mt19937_64 random_;
  std::mutex mutex_;
  std::condition_variable progress_made_;
  std::vector<Stream*> backlog_;  // Streams with queued tasks, the longest unserved first.
  std::vector<std::shared_ptr<Fault>> faults_;
  int turns_held_ = 0;
  // Those of the calling thread. While it waits they make no progress, so they hide no stall.
  static thread_local int turns_held_here_;
  std::uint64_t turns_ended_ = 0;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> executor_abandoned_ = false;
  std::atomic<Worker> last_worker_ = kCallbackThread;
  std::map<Worker, Thread> workers_;  // Each is started by the first task that queues for it.
};

}  // namespace softnpu
