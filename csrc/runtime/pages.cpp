#include "runtime/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "runtime/error.h"
#include "runtime/settings.h"

namespace softnpu {
namespace {

// Asking the host takes some 50 microseconds, which a write of this size does not feel.
constexpr std::size_t kLargeWrite = std::size_t{32} << 20;
// For the rest of the program, and for writes that are too small to be checked.
constexpr std::size_t kHeadroom = std::size_t{512} << 20;

// The number after `label`, or the file's first if that is empty.
std::optional<std::size_t> number_in(const char* path, std::string_view label = {}) {
  std::ifstream file(path);
  for (std::string word; word != label && file >> word;) {
  }
  std::size_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

std::size_t host_page_size() {
  return static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
}

std::size_t untouched_bytes(const Footprint& footprint) {
  const std::size_t page = host_page_size();
  const std::byte* start =
      footprint.start - reinterpret_cast<std::uintptr_t>(footprint.start) % page;
  std::vector<unsigned char> states(footprint.bytes / page);
  if (mincore(const_cast<std::byte*>(start), states.size() * page, states.data()) != 0) return 0;
  return page * std::ranges::count_if(states, [](unsigned char state) { return state % 2 == 0; });
}

void require_host_memory(const Access& access, std::string_view cause, std::string_view advice) {
  const Footprint& footprint = access.footprint;
  if (access.mode != Access::Mode::kWrite || footprint.bytes < kLargeWrite) return;
  const std::size_t available = available_host_memory();
  if (footprint.bytes + kHeadroom <= available) return;
  const std::size_t needed =
      footprint.bytes > host_memory() ? footprint.bytes : untouched_bytes(footprint);
  if (needed < kLargeWrite || needed + kHeadroom <= available) return;
  const std::string message =
      concat(cause, ", and a tensor needs ", needed >> 20, " MiB more of it while the host has ",
             available >> 20, " MiB left. ", advice);
  throw WorkspaceError(message, std::make_exception_ptr(OutOfMemory(message)));
}

// Reading a page that was never written costs the host nothing, and writing it would.
void zero_if_needed(std::span<std::byte> bytes) {
  if (std::ranges::any_of(bytes, [](std::byte byte) { return byte != std::byte{0}; }))
    std::ranges::fill(bytes, std::byte{0});
}

}  // namespace

void require_mapped(std::span<const Access> accesses) {
  for (const Access& access : accesses) {
    if (access.segment && !access.segment->has_pages()) {
      throw Error(ErrorCode::kBadPointer,
                  "it touches device memory that is unmapped, as vLLM's is while it sleeps.");
    }
  }
}

void require_pages(std::span<const Access> accesses) {
  require_mapped(accesses);
  for (const Access& access : accesses) {
    if (!access.segment) continue;
    require_host_memory(
        access, "NPU out of memory. The device's memory is the host's",
        "Set SOFTNPU_MEMORY lower, so that the program plans for a smaller device.");
  }
}

void require_pageable_memory(std::span<const Access> accesses) {
  for (const Access& access : accesses) {
    if (access.segment) continue;
    require_host_memory(access, "A copy to the host takes real memory, also in a dry run",
                        "Leave the tensor on the device, and save no checkpoint.");
  }
}

std::size_t available_host_memory() {
  const auto kibibytes = number_in("/proc/meminfo", "MemAvailable:");
  if (!kibibytes) return std::numeric_limits<std::size_t>::max();
  std::size_t bytes = (*kibibytes + number_in("/proc/meminfo", "SwapFree:").value_or(0)) << 10;
  // A container's cached files can be dropped, so only its anonymous memory counts.
  if (const auto limit = number_in("/sys/fs/cgroup/memory.max")) {
    const std::size_t used = number_in("/sys/fs/cgroup/memory.stat", "anon").value_or(0);
    bytes = std::min(bytes, *limit - std::min(*limit, used));
  }
  return bytes;
}

void zero_without_touching(std::span<std::byte> bytes) {
  const std::size_t page = host_page_size();
  const std::size_t lead =
      std::min(bytes.size(), -reinterpret_cast<std::uintptr_t>(bytes.data()) % page);
  const std::size_t whole = (bytes.size() - lead) / page * page;
  zero_if_needed(bytes.first(lead));
  if (whole > 0) drop_pages(bytes.data() + lead, whole);
  zero_if_needed(bytes.subspan(lead + whole));
}

}  // namespace softnpu
