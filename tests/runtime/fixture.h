// A scheduler with a few streams, and a way to hold one shut.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "runtime/event.h"
#include "runtime/scheduler.h"

namespace softnpu {

struct Streams {
  explicit Streams(SchedulerOptions options = {}) : scheduler(options) {}

  void run(Stream& stream, std::function<void()> body) {
    scheduler.launch(stream, {.name = "test", .body = std::move(body)});
  }
  void hold(Stream& stream) { gate.make_wait(stream); }
  void release() { gate.record(releaser); }

  Stream first{0, 1};
  Stream second{0, 2};
  Stream releaser{0, 3};
  Scheduler scheduler;
  ExternalEvent gate{scheduler};
};

inline ::testing::AssertionResult throws(const std::function<void()>& call,
                                         std::string_view words) {
  try {
    call();
  } catch (const std::exception& error) {
    if (std::string_view(error.what()).find(words) != std::string_view::npos) {
      return ::testing::AssertionSuccess();
    }
    return ::testing::AssertionFailure() << "it threw: " << error.what();
  }
  return ::testing::AssertionFailure() << "it did not throw";
}

}  // namespace softnpu
