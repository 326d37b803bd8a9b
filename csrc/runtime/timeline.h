// When each task ran, by the host's clock, for a profiler. One recording at a time.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <string_view>
#include <vector>

#include "runtime/stream.h"

namespace softnpu {

class Timeline {
 public:
  using Clock = std::chrono::system_clock;

  struct Span {
    std::string_view name;
    const Stream* stream;
    std::uint64_t caller;
    Clock::time_point start;
    Clock::time_point end;
  };

  // Adds its own lifetime to the recording, if there is one.
  class Timer {
   public:
    Timer(std::string_view name, const Stream& stream, std::uint64_t caller)
        : span_{name, recording_ ? &stream : nullptr, caller} {
      if (span_.stream != nullptr) span_.start = Clock::now();
    }
    ~Timer() {
      if (span_.stream != nullptr) add(span_);
    }
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;

   private:
    Span span_;
  };

  static void start();
  static std::vector<Span> stop();

  // The profiler numbers the calls that this thread is in, and tasks remember the innermost.
  static void enter_call(std::uint64_t number);
  static void leave_call();
  static std::uint64_t caller() { return recording_ ? innermost_call() : 0; }

 private:
  static void add(Span span);
  static std::uint64_t innermost_call();

  static std::atomic<bool> recording_;
};

}  // namespace softnpu
