#include "kernels/contention.h"

#include <dlfcn.h>
#include <omp.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <fstream>
#include <thread>
#include <utility>

namespace softnpu::kernels {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kBetweenLooks{25};
// A look wakes the whole team, which is only worth it after work that took this long.
constexpr std::chrono::milliseconds kLongWork{1};
constexpr int kShortPiecesToWaitFor = 64;
// The team is contended if, in two looks together, it waits for a core for this share of the time
// that it runs in one. So a short disturbance does not count.
constexpr double kLongWaits = 0.6;
// Waking counts as waiting too, so sleeping threads cannot tell when the machine is idle again.
// They try spinning after this long.
constexpr std::chrono::seconds kYieldingTime{2};

std::atomic<bool> is_yielding = false;

struct Watcher {
  std::chrono::nanoseconds next_look{};  // On the coarse clock.
  int short_pieces = 0;
  double last_share = 0;
  bool was_yielding = false;
};

thread_local Watcher watcher;

// It ticks every few milliseconds, and costs a fifth of the exact clock.
std::chrono::nanoseconds coarse_time() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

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

double waiting_share() {
  std::int64_t running = 0;
  std::int64_t waiting = 0;
#pragma omp parallel reduction(+ : running, waiting)
  {
    const Nanoseconds own = since_last_look();
    running += own.running;
    waiting += own.waiting;
  }
  return running > 0 ? static_cast<double>(waiting) / static_cast<double>(running) : 0;
}

// GNU's OpenMP has no call that changes how threads wait. But it stops spinning while it has more
// threads than the machine has cores, so this thread keeps that many asleep until it ends.
void hold_idle_team() {
  std::atomic<int> members = 0;  // The compiler would drop an empty region.
#pragma omp parallel num_threads(sysconf(_SC_NPROCESSORS_ONLN) + 1)
  ++members;
  std::this_thread::sleep_for(kYieldingTime);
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

void look_at_team() {
  if (omp_get_max_threads() == 1 || omp_in_parallel() != 0) return;
  const double share = waiting_share();
  if (!watcher.was_yielding) {
    const double before = std::exchange(watcher.last_share, std::min(share, kLongWaits / 2));
    if (share + before > kLongWaits && !is_yielding.exchange(true))
      std::thread(hold_idle_team).detach();
  }
  watcher.was_yielding = is_yielding;
  set_block_time(watcher.was_yielding);
}

}  // namespace

ContentionWatch::ContentionWatch() {
  if (coarse_time() >= watcher.next_look) start_ = Clock::now();
}

ContentionWatch::~ContentionWatch() {
  if (!start_) return;
  if (Clock::now() - *start_ >= kLongWork) {
    look_at_team();
  } else if (++watcher.short_pieces < kShortPiecesToWaitFor) {
    return;
  }
  watcher.short_pieces = 0;
  watcher.next_look = coarse_time() + kBetweenLooks;
}

}  // namespace softnpu::kernels
