// Interprets a launch's programs, one after another, on one thread.
#pragma once

#include "kernels/parallel.h"
#include "triton/memory.h"

namespace softnpu::triton {

class Machine {
 public:
  explicit Machine(const Launch& launch);

  void run(Index program);
  const std::string& first_stray_load() const { return first_stray_load_; }

 private:
  void execute(const Step& step);
  void print(const Step& step) const;
  // Completes the words of a ProgramError.
  std::string describe(const Step& step, std::string_view action) const;

  const Launch& launch_;
  kernels::Scratch workspace_;
  std::vector<Tile> tiles_;
  Memory memory_;
  Index program_ = 0;
  std::string first_stray_load_;
};

}  // namespace softnpu::triton
