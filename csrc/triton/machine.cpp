#include "triton/machine.h"

#include <algorithm>
#include <bit>
#include <iostream>
#include <sstream>

namespace softnpu::triton {
namespace {

void set_parameter(Tile& tile, const Argument& argument, int position) {
  if (const auto* pointer = std::get_if<Pointer>(&argument)) {
    tile.set_integer(static_cast<std::int64_t>(pointer->address));
    tile.origin = position;
  } else if (const auto* real = std::get_if<double>(&argument)) {
    tile.set_float(*real);
  } else {
    tile.set_integer(std::get<std::int64_t>(argument));
  }
}

void check_assertion(const Step& step) {
  const auto* holds = step.operand(0).lanes<std::int32_t>();
  if (std::count(holds, holds + step.operand(0).count(), 0) > 0)
    throw ProgramError("fails the assertion: " + step.instruction.text);
}

void print_lane(std::ostream& out, Tile& tile, Index lane, bool hexadecimal, bool is_signed) {
  const std::byte* value = tile.lanes() + lane * lane_bytes(tile.dtype());
  std::uint64_t bits = 0;
  encode(tile.dtype(), value, &bits, 1);
  if (hexadecimal) {
    out << "0x" << std::hex << bits << std::dec;
  } else if (is_float(tile.dtype()) || is_signed) {
    with_lane_type(tile.dtype(), [&]<typename Lane>(Lane) {
      out << std::fixed << *reinterpret_cast<const Lane*>(value);
    });
  } else {
    out << bits;
  }
}

}  // namespace

Machine::Machine(const Launch& launch)
    : launch_(launch),
      workspace_(static_cast<Index>(launch.program.workspace_bytes / sizeof(float))),
      memory_(launch) {
  tiles_.reserve(launch.program.values.size());
  for (const Value& value : launch.program.values)
    tiles_.emplace_back(value, reinterpret_cast<std::byte*>(workspace_.get()));
  for (int position = 0; const Argument& argument : launch.arguments) {
    set_parameter(tiles_[position], argument, position);
    ++position;
  }
}

void Machine::run(Index program) {
  program_ = program;
  memory_.start_program(program);
  const std::vector<Instruction>& instructions = launch_.program.instructions;
  for (Index next = 0; next < std::ssize(instructions);) {
    const Step step{instructions[next++], tiles_.data(),
                    reinterpret_cast<std::byte*>(workspace_.get()),
                    launch_.program.scratch_tile_bytes};
    if (step.instruction.op == Op::kJump) {
      next = step.attribute(0);
    } else if (step.instruction.op == Op::kJumpUnless) {
      if (step.operand(0).first_integer() == 0) next = step.attribute(0);
    } else {
      try {
        execute(step);
      } catch (const ProgramError& error) {
        throw std::runtime_error(describe(step, error.what()));
      }
    }
  }
}

void Machine::execute(const Step& step) {
  switch (step.instruction.op) {
    case Op::kConstant:
      if (!is_float(step.result().dtype())) return step.result().set_integer(step.attribute(0));
      return step.result().set_float(std::bit_cast<double>(step.attribute(0)));
    case Op::kProgramId:
      return step.result().set_integer(program_id_of(program_, launch_.grid)[step.attribute(0)]);
    case Op::kNumPrograms:
      return step.result().set_integer(launch_.grid[step.attribute(0)]);
    case Op::kRange:
      return run_range(step);
    case Op::kCopy:
      return step.result().assign(step.operand(0));
    case Op::kView:
      return run_view(step);
    case Op::kInsert:
      return run_insert(step);
    case Op::kCast:
      return run_cast(step);
    case Op::kBitcast:
      return run_bitcast(step);
    case Op::kAddPointer:
      return run_add_pointer(step);
    case Op::kEqual:
    case Op::kNotEqual:
    case Op::kLess:
    case Op::kLessEqual:
    case Op::kUnsignedLess:
    case Op::kUnsignedLessEqual:
      return run_comparison(step);
    case Op::kSelect:
      return run_select(step);
    case Op::kMath:
      return run_math(step);
    case Op::kDot:
      return run_dot(step);
    case Op::kReduce:
      return run_reduce(step);
    case Op::kScan:
      return run_scan(step);
    case Op::kArgReduce:
      return run_arg_reduce(step);
    case Op::kGather:
      return run_gather(step);
    case Op::kHistogram:
      return run_histogram(step);
    case Op::kSort:
      return run_sort(step);
    case Op::kLoad:
      if (const std::string stray = memory_.load(step); !stray.empty() && first_stray_load_.empty())
        first_stray_load_ = describe(step, stray);
      return;
    case Op::kStore:
      return memory_.store(step);
    case Op::kAtomic:
    case Op::kCompareAndSwap:
      return memory_.update(step);
    case Op::kPrint:
      return print(step);
    case Op::kAssert:
      return check_assertion(step);
    default:
      return run_arithmetic(step);
  }
}

void Machine::print(const Step& step) const {
  std::ostringstream line;
  line << program_label(program_, launch_.grid) << ":" << step.instruction.text;
  for (std::size_t position = 0; position < step.operand_count(); ++position) {
    Tile& tile = step.operand(position);
    line << (position > 0 ? " " : "") << (tile.shape().empty() ? "" : "[");
    for (Index lane = 0; lane < tile.count(); ++lane) {
      line << (lane > 0 ? ", " : "");
      print_lane(line, tile, lane, step.attribute(0) != 0, step.attribute(position + 1) != 0);
    }
    line << (tile.shape().empty() ? "" : "]");
  }
  std::cout << line.str() << '\n' << std::flush;
}

std::string Machine::describe(const Step& step, std::string_view action) const {
  std::ostringstream text;
  text << "in the Triton kernel " << launch_.program.name << ", at " << step.instruction.location
       << ", " << program_label(program_, launch_.grid) << " " << action << ".";
  return text.str();
}

}  // namespace softnpu::triton
