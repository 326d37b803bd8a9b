// An observer that notes when each task's body ran, by the host's clock, for a profiler.
#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/observer.h"

namespace softnpu {

class Timeline final : public Observer {
 public:
  using Clock = std::chrono::system_clock;

  struct Span {
    std::string_view name;
    TaskKind kind;
    const Stream* stream;
    std::uint64_t caller;  // The innermost call that was open at the launch; 0 if there was none.
    Clock::time_point start;
    Clock::time_point end;
  };

  // The profiler calls these around each call that it records on this thread.
  static void enter_call(std::uint64_t id);
  static void leave_call();

  // The spans that have ended since the last call.
  std::vector<Span> take();

  void task_launched(const Stream& stream, Task& task) override;
  void step_starting(const Stream& stream, const Task& task, const Task& step) override;
  void step_finished(const Stream& stream, const Task& task, const Task& step) override;

 private:
  std::mutex mutex_;
  std::unordered_map<const Stream*, Clock::time_point> running_since_;
  std::vector<Span> spans_;
};

}  // namespace softnpu
