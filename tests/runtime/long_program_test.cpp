// The checker on long programs: what it finds through its index, and what that costs.

#include <random>

#include "fixture.h"

namespace softnpu {
namespace {

using Mode = Access::Mode;
constexpr std::int64_t kSteps = 4000;
constexpr std::int64_t kRowBytes = 4 * kSteps;

struct LongProgram : ::testing::Test, Streams {
  LongProgram() : Streams({.check = true}) {}

  Footprint column(std::int64_t index, std::int64_t rows = 4) const {
    return {segment->base() + 4 * index, 4, {{rows, kRowBytes}}};
  }
  void touch(Stream& stream, Footprint footprint, Mode mode = Mode::kWrite) {
    scheduler.launch(stream,
                     {.body = [] {}, .accesses = {{segment, nullptr, std::move(footprint), mode}}});
  }
  bool raced() { return !scheduler.checker()->take_report().empty(); }
  std::uint64_t cost_of_a_step() { return scheduler.checker()->entries_examined() / kSteps; }

  std::shared_ptr<const Segment> segment = std::make_shared<Segment>(1000 * kRowBytes, 0);
};

TEST_F(LongProgram, OneStreamsOwnAccessesCostNothing) {
  for (std::int64_t step = 0; step < kSteps; ++step) {
    touch(first, column(step, 1000));
    touch(first, {segment->base(), segment->size()}, Mode::kRead);
  }
  EXPECT_LT(cost_of_a_step(), 20);
  touch(second, column(17, 1000), Mode::kRead);
  EXPECT_TRUE(raced());
}

TEST_F(LongProgram, TwoStreamsWriteAlternateColumns) {
  for (std::int64_t step = 0; step < kSteps; ++step)
    touch(step % 2 == 0 ? first : second, column(step));
  EXPECT_FALSE(raced());
  EXPECT_LT(cost_of_a_step(), 50);
  touch(second, {segment->base() + 3 * kRowBytes + 43, 1}, Mode::kRead);
  EXPECT_TRUE(raced());
}

TEST_F(LongProgram, TwoStreamsScatterToDifferentSlots) {
  const auto slots = [&](std::int64_t step) {
    return Footprint{segment->base() + 4 * step, 4, {}, {0, 7 * kRowBytes, 300 * kRowBytes}};
  };
  for (std::int64_t step = 0; step < kSteps; ++step)
    touch(step % 2 == 0 ? first : second, slots(step));
  EXPECT_FALSE(raced());
  EXPECT_LT(cost_of_a_step(), 50);
  touch(first, {segment->base() + 300 * kRowBytes + 4, 4});
  EXPECT_TRUE(raced());
}

TEST_F(LongProgram, ALoopOverTheSameMemoryRemembersLittle) {
  for (std::int64_t step = 0; step < kSteps; ++step) touch(first, column(step % 10));
  EXPECT_EQ(scheduler.checker()->remembered(), 10);
}

TEST_F(LongProgram, TheIndexFindsEveryOverlap) {
  std::mt19937 random(1);
  const auto below = [&](std::int64_t bound) {
    return static_cast<std::int64_t>(random() % bound);
  };
  const auto random_footprint = [&] {
    Footprint footprint{segment->base() + below(50000), static_cast<std::size_t>(1 + below(9))};
    if (below(2) == 0) footprint.repeats.push_back({2 + below(600), 10 + below(30)});
    if (below(2) == 0) footprint.repeats.push_back({2 + below(5), 40 + below(9000)});
    if (below(3) == 0) footprint.offsets = {0, 1 + below(100), 200 + below(9000)};
    return footprint;
  };
  AccessHistory history;
  std::vector<Footprint> all;
  for (std::uint64_t step = 1; step <= 300; ++step) {
    const Footprint footprint = random_footprint();
    const auto overlaps = [&](const Footprint& other) { return footprint.overlaps(other); };
    std::int64_t found = 0;
    history.visit(footprint, 0, [&](const PastAccess& past) {
      found += int{overlaps(past.footprint)};
      return false;
    });
    ASSERT_EQ(found, std::ranges::count_if(all, overlaps)) << step;
    std::erase_if(all, [&](const Footprint& other) { return footprint.covers(other); });
    all.push_back(footprint);
    history.add({.footprint = footprint, .mode = Mode::kWrite, .segment = segment, .step = step});
  }
}

}  // namespace
}  // namespace softnpu
