// The environment variables that configure the runtime. Each read_ function reads the
// environment again, and on a bad value throws an Error that lists the good ones. Runtime keeps the
// settings that it read when it started.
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

#include "chips/chip.h"
#include "chips/limits.h"
#include "runtime/allocator_config.h"

namespace softnpu {

inline constexpr int kMaxDevices = 16;

enum class Schedule {
  kEager,   // A task runs as soon as it can, on the caller's thread if its stream is idle.
  kLazy,    // A task runs only once the host asks for its result.
  kRandom,  // While the host waits, streams advance in a seeded random order.
};

struct SchedulerOptions {
  Schedule schedule = Schedule::kEager;
  std::uint64_t seed = 0;
  bool check = false;
  bool dry = false;
  bool launch_blocking = false;
  // If the host waits this long while no task runs, the wait fails as a deadlock.
  std::chrono::duration<double> stall_timeout{30};
};

struct Settings {
  Chip chip;
  int device_count = 1;
  std::vector<int> device_ids;  // The physical id of each visible device.
  std::size_t device_memory = 0;
  SchedulerOptions scheduler;
  bool compatible_impl = false;
  AllocatorConfig allocator;
  Limits limits = Limits::kEnforce;
  std::set<std::string, std::less<>> missing_operators;
};

// A variable's value without surrounding blanks, or nullopt if it is unset or blank.
std::optional<std::string_view> environment(const char* name);

Chip read_chip();
// SOFTNPU_DEVICES, narrowed by ASCEND_RT_VISIBLE_DEVICES.
int read_device_count();
bool read_compatible_impl();
bool read_dry_run();
Settings read_settings();

// The host's physical memory, or this container's limit if that is less.
std::size_t host_memory();

}  // namespace softnpu
