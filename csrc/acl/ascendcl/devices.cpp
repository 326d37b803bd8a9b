// Starting, stopping and choosing devices.

#include <set>

#include "acl/acl.h"
#include "acl/handles.h"

using namespace softnpu;
using namespace softnpu::acl;

namespace {

std::atomic<bool> initialized = false;

void check_device(std::int32_t device) {
  require(device >= 0 && device < device_count(), ACL_ERROR_RT_INVALID_DEVICEID,
          "Invalid device id ", device, ": the device count is ", device_count(), ".");
}

}  // namespace

int softnpu::acl::chosen_device() {
  require(has_current_device(), ACL_ERROR_RT_CONTEXT_NULL,
          "This thread has no device: call aclrtSetDevice first.");
  return current_device();
}

void* softnpu::acl::new_handle() {
  static std::atomic<std::uintptr_t> last = std::uintptr_t{1} << 62;  // No address is this high.
  return reinterpret_cast<void*>(++last);  // NOLINT(performance-no-int-to-ptr)
}

aclError aclInit(const char* config_path) {
  return guarded([&] {
    require(config_path == nullptr || *config_path == '\0', ACL_ERROR_FEATURE_UNSUPPORTED,
            "softnpu does not implement aclInit's configuration file: pass null.");
    read_settings();
    require(!initialized.exchange(true), ACL_ERROR_REPEAT_INITIALIZE,
            "aclInit was already called.");
  });
}

aclError aclFinalize() {
  return guarded([] {
    require(initialized.exchange(false), ACL_ERROR_REPEAT_FINALIZE,
            "aclFinalize has no aclInit to undo.");
  });
}

const char* aclrtGetSocName() {
  static std::mutex mutex;
  static auto& names = *new std::set<std::string>;  // The caller may keep the pointer for ever.
  const char* name = nullptr;
  guarded([&] {
    const std::lock_guard lock(mutex);
    name = names.insert(current_chip().name).first->c_str();
  });
  return name;
}

aclError aclrtGetDeviceCount(uint32_t* count) {
  return guarded([&] { slot(count, "count") = device_count(); });
}

aclError aclrtSetDevice(int32_t device) {
  return guarded([&] {
    check_device(device);
    set_current_device(device);
  });
}

aclError aclrtGetDevice(int32_t* device) {
  return guarded([&] { slot(device, "device") = chosen_device(); });
}

aclError aclrtResetDevice(int32_t device) {
  return guarded([&] {
    check_device(device);
    if (device == current_device()) forget_current_device();
    Runtime::get().device(device).synchronize();
  });
}

aclError aclrtSynchronizeDevice() {
  return guarded([] {
    const int device = chosen_device();
    Runtime::get().device(device).synchronize();
  });
}
