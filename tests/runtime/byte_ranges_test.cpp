#include "runtime/byte_ranges.h"

#include <gtest/gtest.h>

#include <array>
#include <random>

namespace softnpu {
namespace {

TEST(ByteRangesTest, AgreesWithAFlagForEachByte) {
  std::array<std::byte, 40> flags{};
  ByteRanges ranges;
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp, cert-msc32-c)
  for (int step = 0; step < 5000; ++step) {
    std::byte* begin = flags.data() + random() % 30;
    std::byte* end = begin + random() % 10;
    ASSERT_EQ(ranges.overlaps(begin, end), std::count(begin, end, std::byte{1}) > 0);
    const bool adds = random() % 2 == 0;
    std::fill(begin, end, std::byte{adds});
    adds ? ranges.add(begin, end) : ranges.remove(begin, end);
  }
}

}  // namespace
}  // namespace softnpu
