// The race checker. It finds races from order alone, so it does not matter whether the timing went
// wrong in this run.
//
// Each stream has a vector clock, and the host has one. A launch hands the host's to its task, an
// event hands its recorder's to its waiters, and a synchronise hands a stream's to the host. Host
// threads share one clock, since they order themselves by means that no backend sees; a callback
// uses its stream's. A task is checked when it runs, which is when a graph's updates and a
// scatter's indices are known. Every method may be called from any thread.
#pragma once

#include <mutex>
#include <string>
#include <unordered_map>

#include "runtime/access_history.h"
#include "runtime/stream.h"
#include "runtime/vector_clock.h"

namespace softnpu {

class Checker {
 public:
  // Gives the caller's place in the user's program as text that lives for ever, or null.
  using SiteHook = const char* (*)();
  static void set_site_hook(SiteHook hook);
  // Hold no lock: the hook may wait for an interpreter's.
  static const char* site();

  // For a body whose data decides what it touches: of its access that starts at `declared`, it
  // touches only `actual`.
  static void narrow(const std::byte* declared, Access::Mode mode, Footprint actual);

  // The scheduler reports a task's life in this order. `step` is the task, or one of its group.
  void launched(Task& task, const char* site);
  void starting(const Stream& stream, const Task& task);
  void ran(const Stream& stream, const Task& task, const Task& step);
  void finished(const Stream& stream, const Task& task);

  // The caller has seen that work end. If `all_idle`, no task is queued or running.
  void observed(const Stream& stream, bool all_idle);
  void observed(const Signal& signal);
  void host_touched(std::string_view operation, const Access& access);

  void freed(Allocation& allocation);
  // The allocator has waited for the stream's use of these bytes.
  void waited_for(const Stream& stream, const std::byte* start, std::size_t bytes);
  // Fills new memory with NaN, unless a task has used it by now.
  void poison(const Allocation& allocation, std::byte* start, std::size_t bytes);

  // The first race since the last call; empty if there was none.
  std::string take_report();
  std::size_t remembered();

 private:
  struct Actor {
    const Stream* stream = nullptr;
    std::size_t number = 0;
    VectorClock clock;
    std::shared_ptr<const VectorClock> snapshot;  // Of `clock`, if it has not changed since.
  };

  Actor& actor_of(const Stream& stream);
  Actor& caller();
  void check(const Actor& actor, std::string_view task, const char* site, const Access& access,
             const Footprint& footprint);

  std::mutex mutex_;
  Actor host_;
  std::unordered_map<const Stream*, Actor> streams_;
  VectorClock settled_;  // Every task that has yet to run comes after this.
  AccessHistory history_;
  std::uint64_t launches_ = 0;
  std::string report_;
};

}  // namespace softnpu
