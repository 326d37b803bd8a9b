#include "kernels/bucketize.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "fixture.h"

namespace softnpu::kernels {
namespace {

using BucketizeTest = OnEachIsa;

// The tree changes shape at each power of 16.
TEST_P(BucketizeTest, EveryPlaceInTreesOfEveryShape) {
  for (const int count : {1, 15, 16, 17, 32, 33, 255, 256, 257, 272, 4095, 4096, 4097}) {
    std::vector<float> values(count + 2);
    std::iota(values.begin(), values.end(), -1.0F);
    const float* boundaries = values.data() + 1;
    std::vector<std::int32_t> places(values.size());
    bucketize({.values = values.data(),
               .count = std::ssize(values),
               .boundaries = boundaries,
               .boundary_count = count,
               .right = true,
               .out = places.data(),
               .out_is_int32 = true});
    for (std::size_t at = 0; at < values.size(); ++at) {
      ASSERT_EQ(places[at],
                std::upper_bound(boundaries, boundaries + count, values[at]) - boundaries);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, BucketizeTest, ::testing::ValuesIn(available_isas()));

}  // namespace
}  // namespace softnpu::kernels
