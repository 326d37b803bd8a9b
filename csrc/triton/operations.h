// The instructions that compute a tile from other tiles. Program.h describes each one's operands.
#pragma once

#include <stdexcept>

#include "triton/tile.h"

namespace softnpu::triton {

// One instruction, as it is being run.
struct Step {
  Tile& result() const { return tiles[instruction.result]; }
  Tile& operand(std::size_t position) const { return tiles[instruction.operands[position]]; }
  std::size_t operand_count() const { return instruction.operands.size(); }
  Index attribute(std::size_t position) const { return instruction.attributes[position]; }
  // Room for any tile. There are three, numbered from 0.
  template <typename Lane = std::byte>
  Lane* scratch(std::size_t number) const {
    return reinterpret_cast<Lane*>(workspace + number * scratch_tile_bytes);
  }

  const Instruction& instruction;
  Tile* tiles;
  std::byte* workspace;
  std::size_t scratch_tile_bytes;
};

// What a program did wrong. Its message continues "program (0, 1, 0) ...", and the machine adds the
// kernel's name and line.
struct ProgramError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// elementwise.cpp
void run_range(const Step& step);
void run_cast(const Step& step);
void run_bitcast(const Step& step);
void run_add_pointer(const Step& step);
void run_arithmetic(const Step& step);
void run_comparison(const Step& step);
void run_select(const Step& step);
void run_math(const Step& step);

// views.cpp
void run_view(const Step& step);
void run_insert(const Step& step);
void run_gather(const Step& step);

// reductions.cpp
void run_dot(const Step& step);
void run_reduce(const Step& step);
void run_scan(const Step& step);
void run_arg_reduce(const Step& step);
void run_histogram(const Step& step);
void run_sort(const Step& step);

}  // namespace softnpu::triton
