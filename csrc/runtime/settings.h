// The environment variables that configure the runtime. Each reader looks at the environment
// afresh and throws an Error that lists the good values; Runtime keeps what it read at its start.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/chip.h"

namespace softnpu {

inline constexpr int kMaxDevices = 16;

enum class Schedule {
  kEager,   // A task runs as soon as it can, on the caller's thread if its stream is idle.
  kLazy,    // A task runs only once the host asks for its result.
  kRandom,  // While the host asks for any, streams advance in a seeded random order.
};

struct SchedulerOptions {
  Schedule schedule = Schedule::kEager;
  std::uint64_t seed = 0;
  bool check = false;
  bool launch_blocking = false;
  // How long the host may wait while nothing runs before that is reported.
  std::chrono::duration<double> stall_timeout{30};
};

// What happens to a call that is known to fail on the chip.
enum class Limits { kEnforce, kWarn, kOff };

struct Settings {
  Chip chip;
  int device_count = 1;
  std::vector<int> device_ids;  // Among all that are installed, hidden ones too.
  std::size_t device_memory = 0;
  SchedulerOptions scheduler;
  bool compatible_impl = false;
  double memory_fraction = 1;
  Limits limits = Limits::kEnforce;
  std::set<std::string, std::less<>> missing_operators;
};

// A variable's value without surrounding blanks; nothing if it is unset or blank.
std::optional<std::string_view> environment(const char* name);

Chip read_chip();
// SOFTNPU_DEVICES, narrowed by ASCEND_RT_VISIBLE_DEVICES.
int read_device_count();
bool read_compatible_impl();
Settings read_settings();

// The host's physical memory, or this container's limit if that is less.
std::size_t host_memory();

}  // namespace softnpu
