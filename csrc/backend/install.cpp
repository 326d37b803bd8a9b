#include "backend/install.h"

#include <ATen/core/CachingHostAllocator.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>

#include "backend/bridge/bridge.h"
#include "backend/format/saved.h"
#include "backend/format/storage.h"
#include "backend/generator.h"
#include "backend/graph.h"
#include "backend/guard.h"
#include "backend/handles.h"
#include "backend/launch.h"
#include "backend/memory.h"
#include "backend/profiler.h"
#include "backend/tensors.h"
#include "compat/autograd_fallback.h"
#include "kernels/isa.h"
#include "runtime/wait_hook.h"

namespace softnpu {
namespace {

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return deviceCount() > 0; }
  void init() const override { Runtime::get(); }
  bool hasPrimaryContext(c10::DeviceIndex device) const override {
    return Runtime::started() && device < deviceCount();
  }

  c10::DeviceIndex deviceCount() const override { return device_guard().deviceCount(); }
  c10::DeviceIndex getCurrentDevice() const override { return device_guard().getDevice().index(); }
  void setCurrentDevice(c10::DeviceIndex device) const override {
    device_guard().setDevice(npu_device(device));
  }
  c10::DeviceIndex exchangeDevice(c10::DeviceIndex device) const override {
    return device_guard().exchangeDevice(npu_device(device)).index();
  }
  c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex device) const override {
    return exchangeDevice(device);
  }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex device) const override {
    return default_generator(device);
  }
  at::Generator getNewGenerator(c10::DeviceIndex device) const override {
    return new_generator(device);
  }

  at::Device getDeviceFromPtr(void* address) const override {
    TORCH_CHECK(address == nullptr || device_of(address) != kHost, address,
                " is a host address, not an NPU's.");
    return npu_device(resolve_device(device_of(address)));
  }
  bool isPinnedPtr(const void* address) const override { return is_pinned(address); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &pinned_allocator(); }
  void resizePrivateUse1Bytes(const c10::Storage& storage, std::size_t bytes) const override {
    resize_storage(*storage.unsafeGetStorageImpl(), bytes);
  }
};

}  // namespace

void install() {
  const c10::impl::DeviceGuardImplRegistrar guard(kNpu, &device_guard());
  c10::SetAllocator(kNpu, &device_allocator());
  at::setHostAllocator(kNpu, &pinned_allocator());
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  set_idle_hook(dismiss_team);
  install_storage();
  install_saved_formats();
  install_graphs();
  install_bridge();
  compat::register_autograd_fallback();
  install_profiler();
}

bool is_installed() {
  return at::isPrivateUse1HooksRegistered() && c10::get_privateuse1_backend() == "npu";
}

std::string_view apply_isa_setting() {
  const auto wanted = environment("SOFTNPU_ISA");
  if (wanted && !kernels::select_isa(*wanted)) {
    throw Error(ErrorCode::kBadValue, "SOFTNPU_ISA='", *wanted,
                "' is not valid: expected one that this CPU has: ",
                c10::Join(", ", kernels::available_isas()), ".");
  }
  return kernels::active_isa();
}

}  // namespace softnpu
