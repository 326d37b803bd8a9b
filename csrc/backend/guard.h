// Devices, streams and events, as PyTorch's device-generic code reaches them.
#pragma once

#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace softnpu {

const c10::impl::DeviceGuardImplInterface& device_guard();

}  // namespace softnpu
