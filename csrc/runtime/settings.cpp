#include "runtime/settings.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <string>
#include <utility>

#include "runtime/error.h"

namespace softnpu {
namespace {

[[noreturn]] void reject(const char* name, std::string_view value, std::string_view expected) {
  throw Error(ErrorCode::kBadValue, name, "='", value, "' is not valid: expected ", expected, ".");
}

// Takes a number off the front of `text`.
template <typename Number>
std::optional<Number> take_number(std::string_view& text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{}) return std::nullopt;
  text.remove_prefix(static_cast<std::size_t>(end - text.data()));
  return number;
}

template <typename Number>
Number read_number(const char* name, Number fallback, Number low, Number high,
                   std::string_view expected) {
  const auto value = environment(name);
  if (!value) return fallback;
  std::string_view rest = *value;
  const auto number = take_number<Number>(rest);
  if (!number || !rest.empty() || !(*number >= low && *number <= high)) {
    reject(name, *value, expected);
  }
  return *number;
}

int read_installed_devices() {
  return read_number("SOFTNPU_DEVICES", 1, 0, kMaxDevices, "a whole number from 0 to 16");
}

// Reads ASCEND_RT_VISIBLE_DEVICES as upstream does. The list ends at the first stray character or
// missing device, and a list that is not in ascending order hides every device.
std::vector<int> read_device_ids() {
  const int installed = read_installed_devices();
  std::vector<int> found;
  // Unlike in other variables, a blank value differs from an unset one: it hides every device.
  const char* visible = std::getenv("ASCEND_RT_VISIBLE_DEVICES");
  if (visible == nullptr) {
    for (int id = 0; id < installed; ++id) found.push_back(id);
    return found;
  }
  std::string_view ids = visible;
  while (const auto id = take_number<unsigned>(ids)) {
    if (!found.empty() && std::cmp_less_equal(*id, found.back())) return {};
    if (std::cmp_greater_equal(*id, installed)) break;
    found.push_back(static_cast<int>(*id));
    if (!ids.starts_with(',')) break;
    ids.remove_prefix(1);
  }
  return found;
}

// The bytes in a unit such as "", "M", "GB" or "GiB"; 0 for anything else.
double unit_bytes(std::string_view text) {
  std::string unit;
  for (const unsigned char letter : text) {
    if (letter != ' ') unit += static_cast<char>(std::toupper(letter));
  }
  if (unit.empty() || unit == "B") return 1;
  double bytes = 1;
  for (const std::string prefix : {"K", "M", "G", "T"}) {
    bytes *= 1024;
    if (unit == prefix || unit == prefix + "B" || unit == prefix + "IB") return bytes;
  }
  return 0;
}

std::size_t read_device_memory(const Chip& chip) {
  const auto value = environment("SOFTNPU_MEMORY");
  if (!value) {
    if (read_dry_run()) return chip.memory;
    const auto devices = static_cast<std::size_t>(std::max(read_installed_devices(), 1));
    return std::min(chip.memory, host_memory() / devices);
  }
  std::string_view rest = *value;
  const double count = take_number<double>(rest).value_or(0);
  const double bytes = count * unit_bytes(rest);
  // The smallest segment is 2 MiB, so a smaller device could hold nothing.
  if (!(bytes >= 0x1p21 && bytes <= 0x1p47)) {
    reject("SOFTNPU_MEMORY", *value, "a size from 2M to 128T, such as 256M or 32G");
  }
  return static_cast<std::size_t>(bytes);
}

void read_schedule(SchedulerOptions& options) {
  const std::string_view value = environment("SOFTNPU_SCHEDULE").value_or("eager");
  if (value == "eager" || value == "lazy") {
    options.schedule = value == "eager" ? Schedule::kEager : Schedule::kLazy;
    return;
  }
  constexpr std::string_view kRandom = "random:";
  std::string_view rest = value.starts_with(kRandom) ? value.substr(kRandom.size()) : "";
  const auto seed = take_number<std::uint64_t>(rest);
  if (!seed || !rest.empty())
    reject("SOFTNPU_SCHEDULE", value, "eager, lazy or random:SEED, such as random:7");
  options.schedule = Schedule::kRandom;
  options.seed = *seed;
}

Limits read_limits() {
  const std::string_view value = environment("SOFTNPU_LIMITS").value_or("enforce");
  if (value == "strict") return Limits::kStrict;
  if (value == "enforce") return Limits::kEnforce;
  if (value == "warn") return Limits::kWarn;
  if (value == "off") return Limits::kOff;
  reject("SOFTNPU_LIMITS", value, "strict, enforce, warn or off");
}

std::set<std::string, std::less<>> read_missing_operators() {
  std::string list(environment("SOFTNPU_MISSING_OPS").value_or(""));
  std::replace(list.begin(), list.end(), ',', ' ');
  std::set<std::string, std::less<>> names;
  std::istringstream words(list);
  for (std::string name; words >> name;) {
    if (!name.starts_with("aclnn")) {
      reject("SOFTNPU_MISSING_OPS", name, "a comma list of names such as aclnnBucketize");
    }
    names.insert(name);
  }
  return names;
}

AllocatorConfig read_allocator_config() {
  const auto own = environment("PYTORCH_NPU_ALLOC_CONF");
  const auto generic = environment("PYTORCH_ALLOC_CONF");
  AllocatorConfig config = AllocatorConfig::parse(own.value_or(generic.value_or("")));
  if (own && generic) config.refusals.emplace_back("PYTORCH_ALLOC_CONF is set as well");
  return config;
}

SchedulerOptions read_scheduler_options() {
  SchedulerOptions options;
  read_schedule(options);
  options.check = read_number("SOFTNPU_CHECK", 0, 0, 1, "0 or 1") == 1;
  options.dry = read_dry_run();
  options.launch_blocking = read_number("ASCEND_LAUNCH_BLOCKING", 0, 0, 1, "0 or 1") == 1;
  options.stall_timeout = std::chrono::duration<double>(read_number(
      "SOFTNPU_TIMEOUT", options.stall_timeout.count(), 1e-3, 1e9, "a positive number of seconds"));
  return options;
}

}  // namespace

std::optional<std::string_view> environment(const char* name) {
  const char* raw = std::getenv(name);
  const std::string_view value = raw != nullptr ? raw : "";
  constexpr std::string_view kBlanks = " \t\r\n";
  const std::size_t first = value.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) return std::nullopt;
  return value.substr(first, value.find_last_not_of(kBlanks) + 1 - first);
}

Chip read_chip() {
  const std::string_view name = environment("SOFTNPU_SOC").value_or("Ascend910B1");
  if (auto chip = find_chip(name)) return *chip;
  throw Error(ErrorCode::kBadValue, "Unsupported soc version: ", name,
              ". SOFTNPU_SOC must be one of ", chip_names(), ".");
}

int read_device_count() {
  return static_cast<int>(read_device_ids().size());
}

bool read_compatible_impl() {
  return environment("TORCH_NPU_USE_COMPATIBLE_IMPL") == "1";
}

bool read_dry_run() {
  return read_number("SOFTNPU_DRY", 0, 0, 1, "0 or 1") == 1;
}

Settings read_settings() {
  const Chip chip = read_chip();
  return {.chip = chip,
          .device_count = read_device_count(),
          .device_ids = read_device_ids(),
          .device_memory = read_device_memory(chip),
          .scheduler = read_scheduler_options(),
          .compatible_impl = read_compatible_impl(),
          .allocator = read_allocator_config(),
          .limits = read_limits(),
          .missing_operators = read_missing_operators()};
}

std::size_t host_memory() {
  auto bytes = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    std::size_t limit = 0;
    if (std::ifstream(path) >> limit) bytes = std::min(bytes, limit);
  }
  return bytes;
}

}  // namespace softnpu
