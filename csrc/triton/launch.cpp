#include "triton/launch.h"

#include <algorithm>
#include <exception>

#include "kernels/parallel.h"
#include "triton/machine.h"

namespace softnpu::triton {

std::string run(const Launch& launch) {
  const Index programs = launch.grid[0] * launch.grid[1] * launch.grid[2];
  const Index work = std::min(programs, Index{1} << 20) * launch.program.estimated_work;
  const bool in_order = launch.program.runs_in_order || launch.log != nullptr;
  const int threads = in_order ? 1 : kernels::threads_for(work);
  constexpr Index kSharesPerThread = 8;
  const Index shares = std::min(programs, threads == 1 ? 1 : threads * kSharesPerThread);

  // Each share is a run of programs. The first share's outcome is reported, whichever thread is the
  // first to have one.
  struct Outcome {
    std::exception_ptr fault;
    std::string stray_load;
  };
  std::vector<Outcome> outcomes(shares);
  kernels::parallel_for(shares, threads, [&](Index share) {
    try {
      Machine machine(launch);
      const auto start_of = [&](Index number) {
        return static_cast<Index>(Wide{programs} * number / shares);
      };
      for (Index program = start_of(share); program < start_of(share + 1); ++program)
        machine.run(program);
      outcomes[share].stray_load = machine.first_stray_load();
    } catch (const std::exception&) {
      outcomes[share].fault = std::current_exception();
    }
  });
  std::string stray_load;
  for (const Outcome& outcome : outcomes) {
    if (outcome.fault) std::rethrow_exception(outcome.fault);
    if (stray_load.empty()) stray_load = outcome.stray_load;
  }
  return stray_load;
}

std::string program_label(Index program, const Grid& grid) {
  const auto [x, y, z] = program_id_of(program, grid);
  return std::string("program (") + std::to_string(x) + ", " + std::to_string(y) + ", " +
         std::to_string(z) + ")";
}

}  // namespace softnpu::triton
