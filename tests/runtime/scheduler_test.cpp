#include <atomic>
#include <numeric>
#include <thread>
#include <vector>

#include "fixture.h"
#include "runtime/wait_hook.h"

namespace softnpu {
namespace {

using namespace std::chrono_literals;

TEST(Scheduler, AnIdleStreamRunsOnTheCallersThread) {
  Streams streams;
  std::thread::id runner;
  streams.run(streams.first, [&] { runner = std::this_thread::get_id(); });
  EXPECT_EQ(runner, std::this_thread::get_id());
}

TEST(Scheduler, AHeldStreamKeepsItsOrderAndHoldsNoOther) {
  Streams streams;
  std::vector<int> order;
  std::vector<int> expected(2 * Scheduler::kQueueDepth);
  std::iota(expected.begin(), expected.end(), 0);
  streams.hold(streams.first);
  for (std::size_t index = 1; index < expected.size(); ++index) {
    streams.run(streams.first, [&order, index] { order.push_back(static_cast<int>(index)); });
  }
  streams.run(streams.second, [&] { order.push_back(0); });
  EXPECT_FALSE(streams.scheduler.query(streams.first));
  streams.release();
  streams.scheduler.synchronize(streams.first);
  EXPECT_EQ(order, expected);
}

TEST(Scheduler, RecordingAgainDoesNotDisturbAnEarlierWait) {
  Streams streams;
  Event event(streams.scheduler);
  streams.hold(streams.first);
  event.record(streams.first);
  event.make_wait(streams.second);
  event.record(streams.releaser);
  EXPECT_TRUE(event.query());
  EXPECT_FALSE(streams.scheduler.query(streams.second));
  streams.release();
  streams.scheduler.synchronize(streams.second);
}

TEST(Scheduler, AFaultFollowsEventsAndIsReportedOnce) {
  Streams streams;
  Event event(streams.scheduler);
  streams.run(streams.first, [] { throw std::runtime_error("the cause"); });
  streams.run(streams.first, [] { throw std::runtime_error("a consequence"); });
  event.record(streams.first);
  event.make_wait(streams.second);
  EXPECT_TRUE(throws([&] { streams.scheduler.synchronize(streams.second); }, "the cause"));
  EXPECT_NO_THROW(streams.scheduler.synchronize(streams.first));
}

void reject_arguments() {
  throw ArgumentError("bad size", std::make_exception_ptr(std::out_of_range("bad size")));
}

TEST(Scheduler, RejectedArgumentsRaiseAtALaunchThatRanTheTask) {
  Streams streams;
  EXPECT_THROW(streams.run(streams.first, reject_arguments), std::out_of_range);
  EXPECT_THROW(streams.scheduler.launch_and_wait(streams.first, {.body = reject_arguments}),
               std::out_of_range);
  EXPECT_NO_THROW(streams.scheduler.synchronize(streams.first));
}

TEST(Scheduler, RejectedArgumentsOfAQueuedTaskAreAParameterFault) {
  Streams streams({.schedule = Schedule::kLazy});
  streams.run(streams.first, reject_arguments);
  EXPECT_TRUE(throws([&] { streams.scheduler.synchronize(streams.first); }, "161002: bad size"));
}

TEST(Scheduler, AMissingWorkspaceKeepsItsTypeOnEitherPath) {
  const auto exhaust = [] {
    throw WorkspaceError("full", std::make_exception_ptr(OutOfMemory("full")));
  };
  Streams streams;
  EXPECT_THROW(streams.run(streams.first, exhaust), OutOfMemory);
  streams.hold(streams.first);
  streams.run(streams.first, exhaust);
  streams.release();
  EXPECT_THROW(streams.scheduler.synchronize(streams.first), OutOfMemory);
  EXPECT_NO_THROW(streams.scheduler.synchronize(streams.first));
}

TEST(Scheduler, CanDrainFollowsWaitsAcrossStreams) {
  Streams streams({.schedule = Schedule::kLazy});
  Event event(streams.scheduler);
  EXPECT_TRUE(streams.scheduler.can_drain(streams.second));
  streams.hold(streams.first);
  event.record(streams.first);
  event.make_wait(streams.second);
  EXPECT_FALSE(streams.scheduler.can_drain(streams.second));
  streams.release();
  EXPECT_TRUE(streams.scheduler.can_drain(streams.second));
  streams.scheduler.launch(streams.second, {.body = [] {}, .worker = kCallbackThread});
  EXPECT_FALSE(streams.scheduler.can_drain(streams.second));
  EXPECT_TRUE(streams.scheduler.can_drain(streams.first));
}

TEST(Scheduler, AWaitThatNothingCanEndIsReported) {
  Streams streams({.stall_timeout = 50ms});
  streams.hold(streams.first);
  EXPECT_TRUE(throws([&] { streams.scheduler.synchronize(streams.first); },
                     "stream 1 of npu:0 waits for ExternalEvent"));
  streams.release();
  EXPECT_NO_THROW(streams.scheduler.synchronize(streams.first));
}

TEST(Scheduler, ALongTaskIsNoStall) {
  Streams streams({.stall_timeout = 100ms});
  streams.hold(streams.first);
  streams.run(streams.first, [] { std::this_thread::sleep_for(250ms); });
  streams.release();
  EXPECT_NO_THROW(streams.scheduler.synchronize(streams.first));
}

TEST(Scheduler, TheWaitHookCanAbandonAWait) {
  Streams streams;
  streams.hold(streams.first);
  set_wait_hook([](const std::function<void()>& /*nap*/) { throw std::runtime_error("Ctrl-C"); });
  EXPECT_TRUE(throws([&] { streams.scheduler.synchronize(streams.first); }, "Ctrl-C"));
  set_wait_hook(nullptr);
}

TEST(Scheduler, TheLazyScheduleRunsOnlyWhatIsAskedFor) {
  Streams streams({.schedule = Schedule::kLazy});
  std::atomic<int> ran = 0;
  Event event(streams.scheduler);
  streams.run(streams.first, [&] { ran += 1; });
  event.record(streams.first);
  streams.run(streams.first, [&] { ran += 10; });
  event.make_wait(streams.second);
  EXPECT_EQ(ran, 0);
  streams.scheduler.synchronize(streams.second);
  EXPECT_EQ(ran, 1);
}

TEST(Scheduler, ThreadsThatShareAStreamTakeTurns) {
  Streams streams;
  int unguarded = 0;
  {
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int round = 0; round < 500; ++round) {
          streams.run(streams.first, [&] { ++unguarded; });
          streams.scheduler.launch_and_wait(streams.first, {.body = [&] { ++unguarded; }});
        }
      });
    }
  }
  streams.scheduler.synchronize(streams.first);
  EXPECT_EQ(unguarded, 4000);
}

TEST(ExternalEvent, TwoRecordsBeforeAWaitCountAsOne) {
  Streams streams;
  streams.release();
  streams.release();
  streams.hold(streams.first);
  EXPECT_TRUE(streams.scheduler.query(streams.first));
  EXPECT_TRUE(throws([&] { streams.hold(streams.first); }, "multiple wait operations"));
}

}  // namespace
}  // namespace softnpu
