// Programs written by hand, for what shows best from below. The Python tests cover the language.

#include <gtest/gtest.h>
#include <omp.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "triton/launch.h"
#include "triton/tile.h"

namespace softnpu::triton {
namespace {

// Collects a program's values and instructions. Its first value is one pointer parameter.
struct Assembler {
  int emit(Op op, Value value, std::vector<int> operands, std::vector<Index> attributes = {},
           std::string text = "") {
    values.push_back(std::move(value));
    const int result = static_cast<int>(values.size()) - 1;
    instructions.push_back(
        {op, result, std::move(operands), std::move(attributes), std::move(text), "test.py:7"});
    return result;
  }
  int integers(Op op, Index lanes, std::vector<int> operands, std::vector<Index> attributes = {}) {
    return emit(op, {Dtype::kInt32, {lanes}}, std::move(operands), std::move(attributes));
  }
  int program_id(Index lanes) {
    return integers(Op::kView, lanes, {emit(Op::kProgramId, {Dtype::kInt32}, {}, {0})}, {-1, 0});
  }
  // Pointers to the int32 elements program_id * spacing + [0, lanes), and a mask of all.
  std::array<int, 2> block(Index lanes, Index spacing) {
    const int start = integers(Op::kMultiply, lanes,
                               {program_id(lanes), integers(Op::kConstant, lanes, {}, {spacing})});
    const int offsets = integers(Op::kAdd, lanes, {start, integers(Op::kRange, lanes, {}, {0})});
    const int base = emit(Op::kView, {Dtype::kInt64, {lanes}}, {0}, {-1, 0});
    return {emit(Op::kAddPointer, {Dtype::kInt64, {lanes}}, {base, offsets}, {4}),
            emit(Op::kConstant, {Dtype::kBool, {lanes}}, {}, {1})};
  }
  Program finish() { return {"kernel", {"out"}, values, instructions}; }

  std::vector<Value> values{{Dtype::kInt64}};
  std::vector<Instruction> instructions;
};

// Each program stores its number to `lanes` elements.
Program store_program_ids(Index lanes, Index spacing) {
  Assembler code;
  const auto [pointers, mask] = code.block(lanes, spacing);
  const int numbers = code.program_id(lanes);
  code.instructions.push_back(
      {Op::kStore, kNoValue, {pointers, mask, numbers}, {}, "", "test.py:9"});
  return code.finish();
}

constexpr std::uint64_t kAddress = 0x5000;

// Gives the kernel the first `owned` elements, and returns its fault if it has one.
std::string fault_of(const Program& program, Index programs, std::vector<int>& memory, Index owned,
                     AccessLog* log = nullptr) {
  const Buffer buffer{kAddress, owned * sizeof(int), reinterpret_cast<std::byte*>(memory.data())};
  try {
    run({.program = program,
         .grid = {programs, 1, 1},
         .arguments = {Pointer{kAddress, buffer}},
         .log = log});
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "";
}

TEST(LaunchTest, TheFirstProgramOutsideIsNamedAndNothingOutsideIsWritten) {
  const Program program = store_program_ids(1000, 1000);
  for (const int threads : {1, 3}) {
    omp_set_num_threads(threads);
    std::vector<int> memory(200'000, -1);
    EXPECT_EQ(fault_of(program, 200, memory, 70'500),
              "in the Triton kernel kernel, at test.py:9, program (70, 0, 0) stores to byte 282000 "
              "of the allocation of the argument `out`, which has 282000 bytes.");
    EXPECT_EQ(memory[69'999], 69);
    EXPECT_EQ(std::count(memory.begin() + 70'500, memory.end(), -1), 200'000 - 70'500);
  }
}

TEST(LaunchTest, TheLogIsExactAndFindsOverlappingStores) {
  std::vector<int> memory(100);
  AccessLog apart;
  EXPECT_EQ(fault_of(store_program_ids(3, 10), 2, memory, 100, &apart), "");
  EXPECT_EQ(
      apart.allocations[kAddress].written.joined(),
      (std::vector<AccessLog::Range>{{kAddress, kAddress + 12}, {kAddress + 40, kAddress + 52}}));
  AccessLog overlapping;
  EXPECT_NE(
      fault_of(store_program_ids(11, 10), 2, memory, 100, &overlapping)
          .find("(1, 0, 0) races with program (0, 0, 0): they store different values to byte 40"),
      std::string::npos);
}

TEST(LaunchTest, AtomicsOnOneAddressAllCount) {
  Assembler code;
  const auto [pointers, mask] = code.block(500, 0);
  code.emit(Op::kAtomic, {Dtype::kInt32, {500}}, {pointers, mask, code.program_id(500)}, {}, "add");
  omp_set_num_threads(3);
  std::vector<int> memory(500);
  EXPECT_EQ(fault_of(code.finish(), 1000, memory, 500), "");
  EXPECT_EQ(memory, std::vector<int>(500, 999 * 1000 / 2));
}

TEST(ProgramTest, ValuesThatAreNeverAliveTogetherShareRoom) {
  Assembler code;
  int value = code.integers(Op::kRange, 1024, {}, {0});
  for (int step = 0; step < 100; ++step) value = code.integers(Op::kAdd, 1024, {value, value});
  const Program program = code.finish();
  EXPECT_LE(program.workspace_bytes - 3 * program.scratch_tile_bytes, 2 * 4096 + 64);
}

TEST(TileTest, AnAffineFormIsRefusedIfALaneWouldWrap) {
  const Value value{Dtype::kInt32, {2, 3}, 6};
  alignas(8) std::array<std::byte, 24> workspace{};
  Tile tile(value, workspace.data());
  EXPECT_FALSE(tile.set_affine({.first = INT32_MAX - 11, .strides = {10, 1}}));
  ASSERT_TRUE(tile.set_affine({.first = 5, .strides = {-10, 2}}));
  const auto* lanes = tile.lanes<std::int32_t>();
  EXPECT_EQ(std::vector(lanes, lanes + 6), (std::vector{5, 7, 9, -5, -3, -1}));
}

TEST(DtypeTest, EveryFloat8SurvivesAndIsAlreadyRounded) {
  for (const Dtype dtype : {Dtype::kFloat8E4M3, Dtype::kFloat8E5M2}) {
    for (int number = 0; number < 256; ++number) {
      const auto bits = static_cast<std::uint8_t>(number);
      float lane = 0;
      decode(dtype, &bits, &lane, 1);
      if (std::isnan(lane)) continue;
      fit_to(dtype, &lane, 1);
      std::uint8_t again = 0;
      encode(dtype, &lane, &again, 1);
      EXPECT_EQ(again, bits);
    }
  }
}

TEST(DtypeTest, AnIntegerRoundsOnceOnItsWayToBFloat16) {
  // Just above a tie. Rounding to float32 first would make it a tie, and then round it down.
  const std::int32_t number = (1 << 30) + (1 << 22) + 1;
  float lane = 0;
  convert({Dtype::kInt32, Dtype::kBFloat16}, &number, &lane, 1);
  EXPECT_EQ(lane, 0x1.02p30F);
}

}  // namespace
}  // namespace softnpu::triton
