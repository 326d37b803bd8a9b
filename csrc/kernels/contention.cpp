#include "kernels/contention.h"

#include <dlfcn.h>
#include <omp.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <fstream>
#include <thread>

namespace softnpu::kernels {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kBetweenLooks{40};
// How long the threads go on sleeping after the last sign of contention.
constexpr std::chrono::seconds kPatience{2};
// The team is contended if it waits for a core for this share of the time that it runs.
constexpr double kLongWaits = 0.2;

std::atomic<Clock::time_point> last_contended;
std::atomic<bool> is_yielding = false;

struct Nanoseconds {
  std::int64_t running = 0;
  std::int64_t waiting = 0;
};

// Zeros where Linux keeps no such statistics.
Nanoseconds since_last_look() {
  thread_local Nanoseconds before;
  Nanoseconds now = before;
  std::ifstream("/proc/thread-self/schedstat") >> now.running >> now.waiting;
  const Nanoseconds change{now.running - before.running, now.waiting - before.waiting};
  before = now;
  return change;
}

bool team_is_contended() {
  std::int64_t running = 0;
  std::int64_t waiting = 0;
#pragma omp parallel reduction(+ : running, waiting)
  {
    const Nanoseconds own = since_last_look();
    running += own.running;
    waiting += own.waiting;
  }
  return static_cast<double>(waiting) > kLongWaits * static_cast<double>(running);
}

// GNU's OpenMP has no call that changes how threads wait. But it stops spinning while it has more
// threads than the machine has cores, so this thread keeps that many asleep until it ends.
void hold_idle_team() {
  std::atomic<int> members = 0;  // The compiler would drop an empty region.
#pragma omp parallel num_threads(sysconf(_SC_NPROCESSORS_ONLN) + 1)
  ++members;
  while (Clock::now() < last_contended.load() + kPatience)
    std::this_thread::sleep_until(last_contended.load() + kPatience);
  is_yielding = false;
}

// LLVM's and Intel's have such a call, which acts on the calling thread's team.
void set_block_time(bool yields) {
  static auto* const set =
      reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "kmp_set_blocktime"));
  static auto* const get = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "kmp_get_blocktime"));
  if (set == nullptr || get == nullptr) return;
  static const int usual = get();
  set(yields ? 0 : usual);
}

}  // namespace

void watch_for_contention() {
  thread_local Clock::time_point next_look;
  if (Clock::now() < next_look || omp_get_max_threads() == 1 || omp_in_parallel() != 0) return;
  if (team_is_contended()) {
    last_contended = Clock::now();
    if (!is_yielding.exchange(true)) std::thread(hold_idle_team).detach();
  }
  set_block_time(is_yielding);
  next_look = Clock::now() + kBetweenLooks;
}

bool yields_cores() {
  return is_yielding;
}

}  // namespace softnpu::kernels
