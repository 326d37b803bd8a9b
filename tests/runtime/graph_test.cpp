#include <thread>

#include "fixture.h"
#include "runtime/capture.h"
#include "runtime/update.h"

namespace softnpu {
namespace {

struct GraphTest : ::testing::Test {
  // The scheduler stops before the device's streams go.
  ~GraphTest() override { streams.scheduler.shut_down(); }

  Capture begin() { return {device, scheduler, first, std::make_shared<MemoryPool>()}; }
  void order(Stream& before, Stream& after) {
    Event event(scheduler);
    event.record(before);
    event.make_wait(after);
  }

  Streams streams;
  Scheduler& scheduler = streams.scheduler;
  Stream& first = streams.first;
  Stream& second = streams.second;
  Device device{0, {.device_memory = std::size_t{1} << 26}, scheduler};
  int value = 0;
};

TEST_F(GraphTest, ForksJoinAndReplaysOnTwoStreamsTakeTurns) {
  Capture capture = begin();
  streams.run(first, [&] { value += 1; });
  order(first, second);
  streams.run(second, [&] { value *= 2; });
  order(second, first);
  streams.run(first, [&] { value += 1; });
  const auto graph = capture.finish();
  EXPECT_EQ(value, 0);
  streams.hold(first);
  for (Stream* stream : {&first, &second, &first}) graph->replay(*stream);
  streams.release();
  scheduler.synchronize(first);
  EXPECT_EQ(value, 21);
}

TEST_F(GraphTest, WorkAfterTheJoinIsUnjoined) {
  Capture capture = begin();
  order(first, second);
  order(second, first);
  streams.run(second, [] {});
  EXPECT_TRUE(throws([&] { capture.finish(); }, "107025"));
  streams.run(second, [&] { value = 1; });
  EXPECT_EQ(value, 1);
}

TEST_F(GraphTest, UpdatesFromAnotherThreadReachTheReplayThatWaitsForThem) {
  Capture capture = begin();
  streams.hold(first);
  capture.begin_group(first);
  streams.run(first, [] {});
  const auto group = capture.end_group(first);
  const auto graph = capture.finish();
  for (int step = 1; step <= 300; ++step) {
    const std::jthread updater([&] {
      begin_update(scheduler, second, group);
      streams.run(second, [this, step] { value = step; });
      end_update(scheduler, second);
      streams.gate.record(second);
    });
    graph->replay(first);
    scheduler.synchronize(first);
    ASSERT_EQ(value, step);
  }
}

TEST_F(GraphTest, ACallbackMayWaitForTheExecutor) {
  Capture capture = begin();
  const auto callback = [&] {
    streams.hold(second);
    streams.run(second, [&] { ++value; });
    streams.release();
    scheduler.synchronize(second);
  };
  for (int count = 0; count < 50; ++count) {
    scheduler.launch(first, {.body = callback, .worker = kCallbackThread});
    streams.run(first, [&] { ++value; });
  }
  capture.finish()->replay(first);
  scheduler.synchronize(first);
  EXPECT_EQ(value, 100);
}

}  // namespace
}  // namespace softnpu
