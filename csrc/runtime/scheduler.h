// Runs the tasks of every stream, in each stream's order.
//
// A stream's tasks run one at a time, by whichever thread holds its turn: the launching thread if
// the stream is idle, otherwise the one executor thread. A thread per stream would give each its
// own OpenMP team and oversubscribe the cores. One lock guards all streams and signals; it is
// never held while a task runs. Every method may be called from any thread.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "runtime/settings.h"
#include "runtime/stream.h"
#include "runtime/task.h"

namespace softnpu {

class Scheduler {
 public:
  // Launching waits while a stream that can move has this many tasks queued.
  static constexpr std::size_t kQueueDepth = 4096;

  // While this is true, all earlier work of the stream is done and none of its tasks runs, so the
  // holder may use the stream's memory directly.
  class Turn {
   public:
    ~Turn() { release(); }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    explicit operator bool() const { return stream_ != nullptr; }
    void release();

   private:
    friend class Scheduler;
    Turn(Scheduler& scheduler, Stream* stream);
    Scheduler& scheduler_;
    Stream* stream_;
  };

  explicit Scheduler(SchedulerOptions options) : options_(options) {}
  ~Scheduler() { shut_down(); }
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  // Runs the task now or later; either way, what it throws becomes the stream's fault.
  void launch(Stream& stream, Task task);
  // Synchronises, then runs the task on this thread. Its body may borrow the caller's memory.
  void launch_and_wait(Stream& stream, const Task& task);

  // The stream's turn if it is idle; an empty Turn otherwise.
  Turn try_turn(Stream& stream);
  // Synchronises, then takes the turn.
  Turn wait_for_turn(Stream& stream);

  // These throw a fault that has not been reported yet, or an Error if the wait stalls.
  void synchronize(Stream& stream);
  void synchronize(Signal& signal);
  // Waits without reporting faults.
  void wait_until_reached(Position position);

  bool query(Stream& stream);
  bool query(Signal& signal);

  // Lets the running task finish, drops the queued ones and prints faults that nobody collected.
  void shut_down();

 private:
  using Lock = std::unique_lock<std::mutex>;

  bool can_run_inline(const Stream& stream, const Task& task) const;
  bool is_idle(const Stream& stream) const;
  void enqueue(Lock& lock, Stream& stream, Task task);
  void take_turn(Stream& stream);
  void end_turn(Stream& stream);
  void run(Lock& lock, Stream& stream, Task& task);
  void keep_fault(Stream& stream, const std::shared_ptr<Fault>& fault);

  void execute_queued_tasks();
  Stream* next_runnable();
  static bool is_held(const Stream& stream);
  bool demand(Position position);

  void block_until(Lock& lock, const std::function<bool()>& done);
  std::string describe_stall() const;

  const SchedulerOptions options_;
  std::mutex mutex_;
  std::condition_variable work_arrived_;
  std::condition_variable progress_made_;
  std::vector<Stream*> backlog_;  // Streams with queued tasks, the longest unserved first.
  std::vector<std::shared_ptr<Fault>> faults_;
  int turns_held_ = 0;
  std::uint64_t turns_ended_ = 0;
  bool stopping_ = false;
  std::thread executor_;  // Started by the first task that has to queue.
};

}  // namespace softnpu
