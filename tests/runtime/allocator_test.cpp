#include "runtime/allocator.h"

#include <algorithm>
#include <random>

#include "fixture.h"

namespace softnpu {
namespace {

constexpr std::size_t kMiB = std::size_t{1} << 20;

struct AllocatorTest : ::testing::Test, Streams {
  Allocator allocator{scheduler, {.device = 0, .capacity = 256 * kMiB, .padding = 32}};
};

TEST_F(AllocatorTest, SizesFollowTheVendorsClasses) {
  EXPECT_EQ(allocator.allocate(512, &first).size, 1024);
  EXPECT_EQ(allocator.allocate(1, &first).segment->size(), 2 * kMiB);
  EXPECT_EQ(allocator.allocate(2 * kMiB, &first).segment->size(), 20 * kMiB);
  EXPECT_EQ(allocator.allocate(30 * kMiB, &first).segment->size(), 32 * kMiB);
}

TEST_F(AllocatorTest, AFreedBlockServesOnlyItsOwnStream) {
  Block& block = allocator.allocate(100, &first);
  const void* address = block.address();
  allocator.free(block);
  EXPECT_NE(allocator.allocate(100, &second).address(), address);
  EXPECT_EQ(allocator.allocate(100, &first).address(), address);
  EXPECT_EQ(device_of(address), 0);
}

TEST_F(AllocatorTest, ARecordedStreamDelaysReuse) {
  Block& block = allocator.allocate(100, &first);
  const void* address = block.address();
  hold(second);
  allocator.record_stream(block, second);
  allocator.free(block);
  EXPECT_NE(allocator.allocate(100, &first).address(), address);
  release();
  scheduler.synchronize(second);
  EXPECT_EQ(allocator.allocate(100, &first).address(), address);
}

TEST_F(AllocatorTest, ABlockWaitsForEachRecordedStreamAndHoldsUpNoOther) {
  const auto active = [&] {
    allocator.free(allocator.allocate(kMiB, &first));  // An allocation looks for finished frees.
    return allocator.stats().active.count.all.current;
  };
  hold(second);
  Block& on_both = allocator.allocate(100, &first);
  Block& on_idle = allocator.allocate(100, &first);
  allocator.record_stream(on_both, second);
  for (Block* block : {&on_both, &on_idle}) {
    allocator.record_stream(*block, releaser);
    allocator.free(*block);
  }
  EXPECT_EQ(active(), 1);
  release();
  scheduler.synchronize(second);
  EXPECT_EQ(active(), 0);
}

TEST_F(AllocatorTest, TheCacheIsFlushedBeforeMemoryRunsOut) {
  allocator.free(allocator.allocate(200 * kMiB, &first));
  allocator.allocate(200 * kMiB, &second);
  EXPECT_TRUE(
      throws([&] { allocator.allocate(99 * kMiB, &first); }, "Tried to allocate 100.00 MiB"));
  EXPECT_NO_THROW(allocator.allocate(kMiB, &first));
}

TEST_F(AllocatorTest, AQueuedTaskKeepsItsSegmentMapped) {
  Block& block = allocator.allocate(100, &first);
  hold(first);
  scheduler.launch(first, {.body = [start = block.start] { *start = std::byte{1}; },
                           .accesses = {{.segment = block.segment}}});
  const std::weak_ptr segment = block.segment;
  allocator.free(block);
  allocator.empty_cache();
  EXPECT_FALSE(segment.expired());
  release();
  scheduler.synchronize(first);
  EXPECT_TRUE(segment.expired());
}

TEST_F(AllocatorTest, BlocksNeverOverlapAndAllMemoryComesBack) {
  std::mt19937 random(1);
  std::vector<Block*> live;
  for (int step = 0; step < 3000; ++step) {
    if (live.size() > 20) {
      std::swap(live[random() % live.size()], live.back());
      allocator.free(*live.back());
      live.pop_back();
    }
    Block& block = allocator.allocate(1 + random() % (4 * kMiB >> random() % 12), &first);
    ASSERT_TRUE(std::all_of(live.begin(), live.end(), [&](const Block* other) {
      return other->start + other->size <= block.start || block.start + block.size <= other->start;
    }));
    live.push_back(&block);
  }
  for (Block* block : live) allocator.free(*block);
  allocator.empty_cache();
  EXPECT_EQ(allocator.stats().reserved.bytes.all.current, 0);
  EXPECT_EQ(allocator.stats().inactive_split.count.all.current, 0);
}

}  // namespace
}  // namespace softnpu
