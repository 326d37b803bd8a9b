#include "kernels/matmul.h"

#include <omp.h>

#include <numeric>
#include <random>
#include <vector>

#include "fixture.h"

namespace softnpu::kernels {
namespace {

using Bits = std::vector<std::uint16_t>;
using MatmulTest = OnEachIsa;

Bits multiply(Element element, Bits left, Bits right, Index m, Index n, Index k) {
  Bits out(m * n);
  matmul({.element = element,
          .m = m,
          .n = n,
          .k = k,
          .left = {left.data(), 0, k, 1},
          .right = {right.data(), 0, n, 1},
          .out = {out.data(), 0, n, 1}});
  return out;
}

constexpr std::uint16_t kHalfOne = 0x3c00;

TEST_P(MatmulTest, EveryFloat16SurvivesWideningAndNarrowing) {
  Bits all(0x7c00);  // Zero, the subnormals and the normals, up to infinity.
  std::iota(all.begin(), all.end(), 1);
  EXPECT_EQ(multiply(Element::kFloat16, {kHalfOne}, all, 1, std::ssize(all), 1), all);
}

TEST_P(MatmulTest, TiesRoundToEven) {
  constexpr std::uint16_t kHalfStep = 0x1000;  // 2^-11, half the step above 1.
  EXPECT_EQ(multiply(Element::kFloat16, {kHalfOne, kHalfOne},
                     {kHalfOne, kHalfOne + 1, kHalfStep, kHalfStep}, 1, 2, 2),
            (Bits{kHalfOne, kHalfOne + 2}));
  EXPECT_EQ(
      multiply(Element::kBFloat16, {0x3f80, 0x3f80}, {0x3f80, 0x3f81, 0x3b80, 0x3b80}, 1, 2, 2),
      (Bits{0x3f80, 0x3f82}));
}

TEST_P(MatmulTest, SumsAreKeptInFloat32) {
  const Bits ones(std::size_t{4096} * 20, kHalfOne);  // A float16 sum would stop at 2048.
  EXPECT_EQ(multiply(Element::kFloat16, ones, ones, 20, 20, 4096), Bits(400, 0x6c00));
}

TEST_P(MatmulTest, TheThreadCountDoesNotChangeTheResult) {
  std::mt19937 random(1);
  Bits values(std::size_t{700} * 700);
  for (std::uint16_t& value : values) value = 0x3000 | (random() & 0x8fff);
  for (const Index m : {1, 7, 150}) {
    omp_set_num_threads(1);
    const Bits alone = multiply(Element::kFloat16, values, values, m, 613, 700);
    omp_set_num_threads(3);
    EXPECT_EQ(multiply(Element::kFloat16, values, values, m, 613, 700), alone);
  }
}

TEST_P(MatmulTest, Int8SumsAreExact) {
  constexpr Index kDepth = 1101;
  constexpr Index kWidth = 37;
  std::mt19937 random(1);
  std::vector<std::int8_t> values(kDepth * kWidth);
  for (std::int8_t& value : values) value = static_cast<std::int8_t>(random());
  for (const Index m : {1, 3, 30}) {
    std::vector<std::int32_t> expected(m * kWidth);
    for (Index at = 0; at < m * kWidth; ++at) {
      for (Index k = 0; k < kDepth; ++k)
        expected[at] += values[at / kWidth * kDepth + k] * values[at % kWidth * kDepth + k];
    }
    std::vector<std::int32_t> sums(m * kWidth);
    quant_matmul({.m = m,
                  .n = kWidth,
                  .k = kDepth,
                  .left = {values.data(), 0, kDepth, 1},
                  .right = {values.data(), 0, 1, kDepth},
                  .out = {sums.data(), 0, kWidth, 1}});
    EXPECT_EQ(sums, expected);
  }
}

// NZ and plain rows each have a kernel of their own, which must give the sums of plain columns.
TEST_P(MatmulTest, Int8LayoutsAgree) {
  constexpr Index kSide = 96;
  std::mt19937 random(2);
  std::vector<std::int8_t> weights(kSide * kSide);
  for (std::int8_t& value : weights) value = static_cast<std::int8_t>(random());
  const auto sums_with = [&](Index row_stride, Index column_stride, Index run_stride) {
    std::vector<std::int8_t> stored(weights.size());
    for (Index at = 0; at < kSide * kSide; ++at) {
      const Index along = column_stride == 1 ? at % kSide : at / kSide;
      const Index across = column_stride == 1 ? at / kSide : at % kSide;
      stored[run_stride == 0 ? across * kSide + along
                             : along / 32 * run_stride + across * 32 + along % 32] = weights[at];
    }
    std::vector<std::int32_t> sums(5 * kSide);
    quant_matmul({.m = 5,
                  .n = kSide,
                  .k = kSide,
                  .left = {weights.data(), 0, kSide, 1},
                  .right = {stored.data(), 0, row_stride, column_stride, run_stride},
                  .out = {sums.data(), 0, kSide, 1}});
    return sums;
  };
  const std::vector<std::int32_t> expected = sums_with(1, kSide, 0);
  EXPECT_EQ(sums_with(kSide, 1, 0), expected);
  EXPECT_EQ(sums_with(32, 1, 32 * kSide), expected);
  EXPECT_EQ(sums_with(1, 32, 32 * kSide), expected);
}

INSTANTIATE_TEST_SUITE_P(, MatmulTest, ::testing::ValuesIn(available_isas()));

}  // namespace
}  // namespace softnpu::kernels
