// Runs a test on each instruction set. The Python tests cover the kernels' shapes and options;
// these cover what only shows from below.
#pragma once

#include <gtest/gtest.h>

#include "kernels/isa.h"

namespace softnpu::kernels {

struct OnEachIsa : ::testing::TestWithParam<std::string_view> {
  void SetUp() override { ASSERT_TRUE(select_isa(GetParam())); }
};

}  // namespace softnpu::kernels
