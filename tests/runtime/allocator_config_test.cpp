#include <algorithm>
#include <cstring>
#include <random>

#include "fixture.h"
#include "runtime/allocator.h"

namespace softnpu {
namespace {

constexpr std::size_t kMebibyte = std::size_t{1} << 20;

struct Configured : Streams {
  explicit Configured(std::string_view options)
      : allocator(scheduler, {.device = 0, .capacity = 400 * kMebibyte},
                  AllocatorConfig::parse(options)) {}

  Block& take(std::size_t mebibytes) { return allocator.allocate(mebibytes * kMebibyte, &first); }
  std::size_t reserved() { return allocator.stats().reserved.bytes.all.current / kMebibyte; }

  Allocator allocator;
};

TEST(AllocatorConfigTest, MistakesAreNamedAndLeftOut) {
  const auto refusal = [](std::string_view text) {
    return AllocatorConfig::parse(text).refusals.at(0);
  };
  EXPECT_EQ(refusal("expandable_segment:True"), "Unrecognized key 'expandable_segment'");
  EXPECT_EQ(refusal("expandable_segments"), "expandable_segments must be True or False, but is ''");
  EXPECT_TRUE(refusal("max_split_size_mb:12").starts_with("max_split_size_mb must be"));
  EXPECT_TRUE(refusal("garbage_collection_threshold:1").starts_with("garbage_collection"));
  EXPECT_TRUE(refusal("max_split_size_mb:64,expandable_segments:True").starts_with("expandable"));

  const auto config =
      AllocatorConfig::parse(" roundup_power2_divisions:[256:1,>:4], max_split_size_mb : 64,");
  EXPECT_TRUE(config.refusals.empty());
  EXPECT_EQ(config.max_split_size, 64 * kMebibyte);
  EXPECT_EQ(config.unmodelled, std::vector<std::string>{"roundup_power2_divisions"});
}

TEST(AllocatorConfigTest, AnOversizeBlockServesOnlyRequestsNearItsSize) {
  Configured device("max_split_size_mb:64");
  device.allocator.free(device.take(100));
  device.take(30);
  device.take(70);
  EXPECT_EQ(device.reserved(), 200);
  EXPECT_EQ(device.take(90).size, 100 * kMebibyte);
}

TEST(AllocatorConfigTest, OneOversizeBlockIsReleasedBeforeTheWholeCache) {
  Configured device("max_split_size_mb:64");
  for (Block* block : {&device.take(30), &device.take(160), &device.take(200)})
    device.allocator.free(*block);
  device.take(70);
  EXPECT_EQ(device.reserved(), 300);
  EXPECT_EQ(device.allocator.stats().retries, 0);
}

TEST(AllocatorConfigTest, GarbageCollectionReleasesTheOldestAndNeedsALimit) {
  for (const bool has_limit : {false, true}) {
    Configured device("garbage_collection_threshold:0.25");
    if (has_limit) device.allocator.set_limit(400 * kMebibyte);
    device.allocator.free(device.take(50));
    device.allocator.free(device.take(60));
    device.take(70);
    EXPECT_EQ(device.reserved(), has_limit ? 130 : 180);
  }
}

TEST(AllocatorConfigTest, AnExpandableSegmentTakesOnlyThePagesThatItLacks) {
  Configured device("expandable_segments:True");
  device.take(30);
  device.allocator.free(device.take(30));
  EXPECT_EQ(device.reserved(), 60);
  device.take(45);
  EXPECT_EQ(device.reserved(), 80);
}

TEST(AllocatorConfigTest, UnmappingWaitsForQueuedTasks) {
  Configured device("expandable_segments:True");
  device.take(20);
  Block& block = device.take(20);
  std::byte* start = block.start;
  *start = std::byte{7};
  device.hold(device.second);
  device.run(device.second, [&] { EXPECT_EQ(*start, std::byte{7}); });
  device.allocator.free(block);
  device.allocator.empty_cache();
  EXPECT_EQ(device.reserved(), 20);
  device.release();
  device.scheduler.synchronize(device.second);
}

TEST(AllocatorConfigTest, ExpandableBlocksKeepTheirContentsUnderRandomUse) {
  Configured device("expandable_segments:True");
  std::mt19937 random(5);  // NOLINT(cert-msc51-cpp, cert-msc32-c)
  std::vector<std::pair<Block*, std::byte>> live;
  for (int step = 0; step < 2000; ++step) {
    if (random() % 20 == 0) device.allocator.empty_cache();
    if (live.size() < 8 && random() % 2 == 0) {
      Block& block =
          device.allocator.allocate(1 + random() % (kMebibyte << random() % 6), &device.first);
      const auto mark = static_cast<std::byte>(1 + step % 255);
      block.start[0] = block.start[block.size - 1] = mark;
      live.emplace_back(&block, mark);
    } else if (!live.empty()) {
      std::swap(live[random() % live.size()], live.back());
      const auto [block, mark] = live.back();
      ASSERT_TRUE(block->start[0] == mark && block->start[block->size - 1] == mark);
      ASSERT_EQ(device.allocator.find(tagged(block->start + block->size - 1, 0)), block);
      device.allocator.free(*block);
      live.pop_back();
    }
  }
  for (const auto& [block, mark] : live) device.allocator.free(*block);
  device.allocator.empty_cache();
  EXPECT_EQ(device.allocator.stats().reserved.bytes.all.current, 0);
  device.allocator.for_each_segment([](const Block& /*first*/) { ADD_FAILURE(); });
}

}  // namespace
}  // namespace softnpu
