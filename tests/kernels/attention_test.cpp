#include "kernels/attention.h"

#include <omp.h>

#include <random>
#include <vector>

#include "fixture.h"

namespace softnpu::kernels {
namespace {

using AttentionTest = OnEachIsa;

constexpr Index kKeys = 700;
constexpr Index kDepth = 24;

std::vector<float> attend_to_self(std::vector<float> values, Index rows, float scale) {
  std::vector<float> out(rows * kDepth);
  const Sequence sequence{.query_length = rows, .key_length = kKeys};
  const Heads input{.data = values.data(), .row_stride = kDepth};
  attend({.sequences = &sequence,
          .batches = 1,
          .heads = 1,
          .key_heads = 1,
          .depth = kDepth,
          .value_depth = kDepth,
          .query = input,
          .key = {input},
          .value = {input},
          .scale = scale,
          .out = {.data = out.data(), .row_stride = kDepth}});
  return out;
}

std::vector<float> random_signs() {
  std::mt19937 random(1);
  std::vector<float> values(kKeys * kDepth);
  for (float& value : values) value = random() % 2 == 0 ? 1 : -1;
  return values;
}

TEST_P(AttentionTest, HugeScoresPickOneKeyWithoutOverflow) {
  const std::vector<float> values = random_signs();
  for (const Index rows : {3, 300}) {
    EXPECT_EQ(attend_to_self(values, rows, 1e20F),
              std::vector(values.begin(), values.begin() + rows * kDepth));
  }
}

TEST_P(AttentionTest, TheThreadCountDoesNotChangeTheResult) {
  for (const Index rows : {3, 300}) {
    omp_set_num_threads(1);
    const std::vector<float> alone = attend_to_self(random_signs(), rows, 0.2F);
    omp_set_num_threads(3);
    EXPECT_EQ(attend_to_self(random_signs(), rows, 0.2F), alone);
  }
}

INSTANTIATE_TEST_SUITE_P(, AttentionTest, ::testing::ValuesIn(available_isas()));

}  // namespace
}  // namespace softnpu::kernels
