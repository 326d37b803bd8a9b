// PyTorch's names for the runtime's devices and streams.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/Stream.h>

#include <optional>

#include "runtime/runtime.h"

namespace softnpu {

inline constexpr c10::DeviceType kNpu = c10::DeviceType::PrivateUse1;

inline c10::Device npu_device(int index) {
  return {kNpu, static_cast<c10::DeviceIndex>(index)};
}

// PyTorch writes -1 for the current device.
inline int resolve_device(int index) {
  return index < 0 ? current_device() : index;
}

inline int resolve_device(std::optional<c10::Device> device) {
  return resolve_device(device ? device->index() : -1);
}

inline c10::Stream to_torch(const Stream& stream) {
  return c10::Stream(c10::Stream::UNSAFE, npu_device(stream.device()), stream.id());
}

inline Stream& from_torch(c10::Stream stream) {
  TORCH_CHECK(stream.device_type() == kNpu, "Expected an npu stream, but got ", stream);
  return Runtime::get().device(stream.device_index()).stream(stream.id());
}

}  // namespace softnpu
