// What depends on the host's architecture: address bits, and the order in which threads see writes.

#include <sys/resource.h>

#include <array>
#include <thread>

#include "fixture.h"
#include "runtime/segment.h"

namespace softnpu {
namespace {

constexpr std::size_t kSegmentBytes = std::size_t{2} << 20;

TEST(TaggedAddressTest, NamesItsDeviceAndKeepsItsPlace) {
  const Segment segment(kSegmentBytes, 0);
  EXPECT_EQ(device_of(segment.base()), kHost);
  for (int device = 0; device < 16; ++device) {
    const auto* address = static_cast<std::byte*>(tagged(segment.base(), device)) + 1000;
    EXPECT_EQ(device_of(address), device);
    EXPECT_EQ(untagged(address), segment.base() + 1000);
  }
}

TEST(TaggedAddressTest, AHostPointerWithArmsTopByteIsStillTheHosts) {
  int local = 0;
  const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(&local) | std::uintptr_t{0xb4} << 56;
  EXPECT_EQ(device_of(reinterpret_cast<void*>(bits)), kHost);  // NOLINT(performance-no-int-to-ptr)
}

TEST(TaggedAddressDeathTest, FaultsWhenTheHostReadsIt) {
  const auto read = [](void* address) {
    const rlimit no_core_file{};
    setrlimit(RLIMIT_CORE, &no_core_file);
    return *static_cast<volatile int*>(address);
  };
  int mapped = 7;
  EXPECT_EQ(read(&mapped), 7);
  for (const int device : {0, 15}) EXPECT_DEATH(read(tagged(&mapped, device)), "");
}

// Plain memory passes from the host to a task, through an event to another stream's task, and back.
// A missing barrier shows as a stale value on a weakly ordered CPU, and as a race under
// ThreadSanitizer on any CPU.
TEST(MemoryOrderTest, EveryHandOverPublishesPlainWrites) {
  constexpr int kRounds = 2000;
  Streams streams;
  Event written(streams.scheduler);
  std::array<int, 64> from_host{};
  std::array<int, 64> between{};
  std::array<int, 64> to_host{};
  for (int round = 1; round <= kRounds; ++round) {
    streams.hold(streams.first);  // So the tasks run on the executor, not on this thread.
    streams.run(streams.first, [&] { between = from_host; });
    written.record(streams.first);
    written.make_wait(streams.second);
    streams.run(streams.second, [&] { to_host = between; });
    from_host.fill(round);
    streams.release();
    if (round % 2 == 0) {
      streams.scheduler.synchronize(streams.second);
    } else {
      while (!streams.scheduler.query(streams.second)) std::this_thread::yield();
    }
    ASSERT_EQ(to_host, from_host);
  }
}

}  // namespace
}  // namespace softnpu
