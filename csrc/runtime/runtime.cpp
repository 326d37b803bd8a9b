#include "runtime/runtime.h"

#include <pthread.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <iostream>
#include <mutex>
#include <utility>

#include "runtime/error.h"
#include "runtime/findings.h"
#include "runtime/host_heap.h"
#include "runtime/memory_log.h"

namespace softnpu {
namespace {

// Never destroyed: tensors are freed, and threads may launch, during exit.
std::atomic<Runtime*> instance = nullptr;
std::atomic<bool> forked = false;

enum class Override { kNone, kOff, kOn };
std::atomic<Override> compatible_impl_override = Override::kNone;

thread_local int this_threads_device = 0;
thread_local bool this_thread_has_a_device = false;
thread_local std::array<Stream*, kMaxDevices> this_threads_streams{};

}  // namespace

Runtime::Runtime(Settings settings)
    : settings_(std::move(settings)),
      scheduler_(settings_.scheduler),
      pinned_allocator_(scheduler_, {.device = kHost, .capacity = host_memory()}) {
  for (int index = 0; index < settings_.device_count; ++index) {
    devices_.push_back(std::make_unique<Device>(index, settings_, scheduler_));
  }
}

Runtime& Runtime::get() {
  if (forked) {
    throw Error(ErrorCode::kUnavailable,
                "Cannot re-initialize NPU in forked subprocess. To use NPU with multiprocessing, "
                "use the 'spawn' start method, or fork before the first use of the device.");
  }
  Runtime* runtime = instance;
  return runtime != nullptr ? *runtime : start();
}

Runtime& Runtime::start() {
  static std::mutex starting;
  const std::lock_guard lock(starting);
  if (instance != nullptr) return *instance;

  const Settings settings = read_settings();
  if (settings.device_count == 0) {
    throw Error(ErrorCode::kUnavailable,
                "No NPU is available: SOFTNPU_DEVICES is 0, or ASCEND_RT_VISIBLE_DEVICES hides "
                "every device.");
  }
  instance = new Runtime(settings);
  keep_workspace_pages();
  log_operators();
  log_memory(settings.scheduler.dry);
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  std::atexit(shut_down);
  std::cerr << concat("softnpu: this is a software NPU (", settings.device_count, " x ",
                      settings.chip.name, ") that runs on the host CPU.\n");
  if (settings.scheduler.dry) {
    std::cerr
        << "softnpu: this is a dry run. Work on large tensors is skipped, so the numbers that "
           "it computes mean nothing.\n";
  }
  return *instance;
}

bool Runtime::started() {
  return instance != nullptr && !forked;
}

bool Runtime::in_bad_fork() {
  return forked;
}

void Runtime::shut_down() {
  if (started()) instance.load()->scheduler_.shut_down(/*exiting=*/true);
}

Device& Runtime::device(int index) {
  if (index < 0 || index >= settings_.device_count) {
    throw Error(ErrorCode::kBadValue, "Invalid device id ", index,
                ": the device index must be in [0, ", settings_.device_count,
                "). SOFTNPU_DEVICES and ASCEND_RT_VISIBLE_DEVICES set how many NPUs there are.");
  }
  return *devices_[static_cast<std::size_t>(index)];
}

int device_count() {
  const Runtime* runtime = instance;
  return runtime != nullptr ? runtime->settings().device_count : read_device_count();
}

Chip current_chip() {
  const Runtime* runtime = instance;
  return runtime != nullptr ? runtime->settings().chip : read_chip();
}

bool compatible_impl() {
  if (const Override chosen = compatible_impl_override; chosen != Override::kNone) {
    return chosen == Override::kOn;
  }
  const Runtime* runtime = instance;
  return runtime != nullptr ? runtime->settings().compatible_impl : read_compatible_impl();
}

void set_compatible_impl(bool enabled) {
  compatible_impl_override = enabled ? Override::kOn : Override::kOff;
}

int current_device() noexcept {
  return this_threads_device;
}

void set_current_device(int index) {
  Runtime::get().device(index);
  this_threads_device = index;
  this_thread_has_a_device = true;
}

bool has_current_device() noexcept {
  return this_thread_has_a_device;
}

void forget_current_device() noexcept {
  this_thread_has_a_device = false;
}

void restore_current_device(int index) noexcept {
  this_threads_device = index;
}

Stream& current_stream(int device) {
  Device& owner = Runtime::get().device(device);
  this_thread_has_a_device = true;
  Stream* chosen = this_threads_streams[static_cast<std::size_t>(device)];
  return chosen != nullptr ? *chosen : owner.default_stream();
}

void set_current_stream(Stream& stream) {
  this_threads_streams[static_cast<std::size_t>(stream.device())] = &stream;
}

}  // namespace softnpu
