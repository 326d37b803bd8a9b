#include <gtest/gtest.h>

#include <algorithm>

#include "chips/checked_by_caller.h"

namespace softnpu::chips {
namespace {

Chip chip_named(std::string_view name) {
  return find_chip(name).value_or(Chip{});
}

Call call_on(std::string_view operation, Dtype dtype, std::string_view dtype_name) {
  Call call(operation);
  call.tensors.push_back({.name = "self", .dtype = dtype, .dtype_name = dtype_name});
  return call;
}

TEST(Rules, EveryRowHasANameAMessageAndASource) {
  for (const auto table : {call_rules(), dtype_rules(), std::span<const Rule>(kCheckedByCaller)}) {
    for (const Rule& rule : table) {
      EXPECT_FALSE(rule.name.empty() || rule.message.empty() || rule.source.empty()) << rule.name;
      EXPECT_EQ(std::ranges::count(rule.message, '{'), std::ranges::count(rule.message, '}'));
    }
  }
}

TEST(Rules, OneCallCanBeJudgedForAnyChip) {
  const Call call = call_on("aten::add_", Dtype::kBFloat16, "bfloat16");
  EXPECT_TRUE(find_broken_rules(chip_named("Ascend910B1"), call).empty());
  const std::vector<Finding> findings = find_broken_rules(chip_named("Ascend310P3"), call);
  ASSERT_EQ(findings.size(), 1);
  EXPECT_EQ(findings[0].message,
            "aten::add_ failed, error code is 161002: not implemented for DT_BFLOAT16 "
            "(torch.bfloat16) on the Ascend310P3. Convert it on the host.");
}

TEST(Rules, RulesForKernelsSpareCollectivesAndHostTensors) {
  const Chip chip = chip_named("Ascend310P3");
  EXPECT_TRUE(find_broken_rules(chip, call_on("hccl::gather", Dtype::kBFloat16, "")).empty());
  Call call = call_on("aten::add", Dtype::kBFloat16, "");
  call.tensors[0].on_host = true;
  EXPECT_TRUE(find_broken_rules(chip, call).empty());
}

TEST(Rules, ACallRemembersThatARuleReadOneOfItsValues) {
  const Chip chip = chip_named("Ascend910B1");
  Call sum = call_on("hccl::all_reduce", Dtype::kInt32, "int32");
  sum.add_value("op", "SUM");
  EXPECT_FALSE(sum.value_was_read());
  EXPECT_TRUE(find_broken_rules(chip, sum).empty());
  EXPECT_TRUE(sum.value_was_read());
}

TEST(Rules, TheLevelAndTheSettingDecideTheResponse) {
  using enum Response;
  const auto responses = [](Level level, bool ran_in_earlier_release) {
    const Rule rule{.level = level};
    std::vector<Response> all;
    for (const Limits limits : {Limits::kStrict, Limits::kEnforce, Limits::kWarn, Limits::kOff}) {
      all.push_back(response_to({&rule, "", ran_in_earlier_release}, limits));
    }
    return all;
  };
  EXPECT_EQ(responses(Level::kRefused, false), (std::vector{kRaise, kRaise, kWarn, kIgnore}));
  EXPECT_EQ(responses(Level::kRefused, true), (std::vector{kRaise, kWarn, kWarn, kIgnore}));
  EXPECT_EQ(responses(Level::kDocumented, false), (std::vector{kWarn, kWarn, kWarn, kIgnore}));
  EXPECT_EQ(responses(Level::kReported, false), (std::vector{kWarn, kWarn, kWarn, kIgnore}));
  EXPECT_EQ(responses(Level::kCpuFallback, false), (std::vector{kWarn, kWarn, kWarn, kWarn}));
}

}  // namespace
}  // namespace softnpu::chips
