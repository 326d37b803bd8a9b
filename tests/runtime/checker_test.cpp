#include <bitset>
#include <deque>
#include <random>
#include <set>

#include "fixture.h"

namespace softnpu {
namespace {

using Mode = Access::Mode;
using Bytes = std::bitset<1024>;

struct Checked : ::testing::Test {
  Footprint random_footprint() {
    Footprint footprint{segment->base() + random() % 200, 1 + random() % 4};
    std::int64_t stride = 0;
    for (auto axes = random() % 3; axes > 0; --axes) {
      stride += 4 * (1 + static_cast<std::int64_t>(random() % 4)) +
                static_cast<std::int64_t>(random() % 4 == 0);
      footprint.repeats.push_back({2 + static_cast<std::int64_t>(random() % 4), stride});
    }
    if (random() % 4 == 0)
      footprint.offsets = {0, 1 + static_cast<std::int64_t>(random() % 50), 70};
    return footprint;
  }

  Bytes bytes_in(const Footprint& footprint) const {
    const auto repeated = [](const Bytes& bytes, std::int64_t count, std::int64_t stride) {
      Bytes all;
      while (count-- > 0) all |= bytes << (count * stride);
      return all;
    };
    Bytes bytes = repeated(1, static_cast<std::int64_t>(footprint.bytes), 1)
                  << (footprint.start - segment->base());
    for (const auto& [count, stride] : footprint.repeats) bytes = repeated(bytes, count, stride);
    Bytes all = bytes;
    for (const std::int64_t offset : footprint.offsets) all |= bytes << offset;
    return all;
  }

  std::shared_ptr<const Segment> segment = std::make_shared<Segment>(2 << 20, 0);
  std::mt19937 random{1};
};

TEST_F(Checked, OverlapIsExact) {
  for (int trial = 0; trial < 20000; ++trial) {
    const Footprint left = random_footprint();
    const Footprint right = random_footprint();
    ASSERT_EQ(left.overlaps(right), (bytes_in(left) & bytes_in(right)).any()) << trial;
    ASSERT_TRUE(!left.covers(right) || (~bytes_in(left) & bytes_in(right)).none()) << trial;
  }
}

// The reference keeps, for each stream, event and the host, the set of all earlier accesses.
TEST_F(Checked, AgreesWithBruteForceOnRandomPrograms) {
  constexpr int kStreams = 3;
  int racy = 0;
  for (unsigned trial = 0; trial < 900; ++trial) {
    std::deque<Stream> streams;
    for (int id = 0; id < kStreams; ++id) streams.emplace_back(0, id);
    Scheduler scheduler(
        {.schedule = static_cast<Schedule>(trial % 3), .seed = trial, .check = true});
    std::vector<Event> events(2, Event(scheduler));
    std::set<std::size_t> host;
    std::vector<std::set<std::size_t>> before(kStreams);
    std::vector<std::set<std::size_t>> recorded(events.size());
    std::vector<Access> accesses;
    bool expected = false;
    bool found = false;
    const auto add_access = [&](std::set<std::size_t>& earlier) {
      const Access access{segment, nullptr, random_footprint(),
                          random() % 5 == 0 ? Mode::kWrite : Mode::kRead};
      for (std::size_t other = 0; other < accesses.size(); ++other) {
        expected |= !earlier.contains(other) &&
                    (access.mode == Mode::kWrite || accesses[other].mode == Mode::kWrite) &&
                    (bytes_in(access.footprint) & bytes_in(accesses[other].footprint)).any();
      }
      earlier.insert(accesses.size());
      return accesses.emplace_back(access);
    };
    const auto join = [](auto& into, const auto& from) { into.insert(from.begin(), from.end()); };

    for (int step = 0; step < 30; ++step) {
      const std::size_t index = random() % kStreams;
      const std::size_t event = random() % events.size();
      const auto choice = random() % 12;
      if (choice < 9) join(before[index], host);
      if (choice < 4) {
        scheduler.launch(streams[index],
                         {.name = "test", .body = [] {}, .accesses = {add_access(before[index])}});
      } else if (choice < 6) {
        events[event].record(streams[index]);
        recorded[event] = before[index];
        recorded[event].insert(-1);  // So that an empty set means "never recorded".
      } else if (choice < 9) {
        // A wait for an event that was never recorded launches nothing.
        if (recorded[event].empty()) scheduler.launch(streams[index], {.name = "nothing"});
        events[event].make_wait(streams[index]);
        join(before[index], recorded[event]);
      } else if (choice == 9) {
        found |= throws([&] { scheduler.synchronize(streams[index]); }, "race");
        join(host, before[index]);
      } else if (choice == 10) {
        found |= throws([&] { events[event].synchronize(); }, "race");
        join(host, recorded[event]);
      } else {
        scheduler.checker()->host_touched("host", add_access(host));
      }
    }
    for (Stream& stream : streams) found |= throws([&] { scheduler.synchronize(stream); }, "race");
    ASSERT_EQ(found, expected) << trial;
    racy += int{found};
  }
  EXPECT_GT(racy, 200);
  EXPECT_LT(racy, 700);
}

TEST_F(Checked, HistoryIsBoundedAndStillFindsRecentRaces) {
  Streams streams({.check = true});
  const auto write = [&](Stream& stream, std::size_t at) {
    streams.scheduler.launch(
        stream, {.name = "test",
                 .body = [] {},
                 .accesses = {{segment, nullptr, {segment->base() + at, 1}, Mode::kWrite}}});
  };
  constexpr std::size_t kTasks = 3 * AccessHistory::kCapacity;
  for (std::size_t task = 0; task < kTasks; ++task) write(streams.first, task);
  EXPECT_LE(streams.scheduler.checker()->remembered(), AccessHistory::kCapacity);
  write(streams.second, kTasks - 1000);
  EXPECT_TRUE(throws([&] { streams.scheduler.synchronize(streams.second); }, "race"));
}

}  // namespace
}  // namespace softnpu
