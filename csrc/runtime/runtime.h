// The process's one runtime, and each thread's current device and streams.
#pragma once

#include <memory>
#include <vector>

#include "runtime/allocator.h"
#include "runtime/device.h"
#include "runtime/scheduler.h"
#include "runtime/settings.h"

namespace softnpu {

class Runtime {
 public:
  // The first call reads the settings and starts the devices. Throws on a bad setting, with no
  // device, and in a child forked after the start.
  static Runtime& get();
  static bool started();
  static bool in_bad_fork();
  // Stops the executor, if there is one. Runs at exit; a client that tears down what tasks use
  // calls it earlier.
  static void shut_down();

  const Settings& settings() const { return settings_; }
  Scheduler& scheduler() { return scheduler_; }
  Allocator& pinned_allocator() { return pinned_allocator_; }
  // Throws if there is no such device.
  Device& device(int index);
  // The device's allocator, or for kHost that of pinned memory.
  Allocator& allocator(int index) {
    return index == kHost ? pinned_allocator_ : device(index).allocator();
  }

 private:
  explicit Runtime(Settings settings);
  static Runtime& start();

  const Settings settings_;
  Scheduler scheduler_;
  Allocator pinned_allocator_;
  std::vector<std::unique_ptr<Device>> devices_;
};

// These do not start the runtime: until it starts, they follow the environment.
int device_count();
Chip current_chip();
// Whether operators take PyTorch's meaning where the chip's differs
// (TORCH_NPU_USE_COMPATIBLE_IMPL).
bool compatible_impl();
void set_compatible_impl(bool enabled);

int current_device() noexcept;
void set_current_device(int index);
// For guards that put back a device which was current before.
void restore_current_device(int index) noexcept;
// Whether this thread has chosen or used a device. The C API needs that; PyTorch chooses by itself.
bool has_current_device() noexcept;
void forget_current_device() noexcept;

Stream& current_stream(int device);
void set_current_stream(Stream& stream);

}  // namespace softnpu
