// PyTorch's device guard interface, with the same virtual functions in every version. Where PyTorch
// lacks one, torch.accelerator lacks that feature, and nothing calls it.
#pragma once

#include <c10/core/ScalarType.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <vector>

#include "compat/version.h"

namespace softnpu::compat {

class DeviceGuardInterface : public c10::impl::DeviceGuardImplInterface {
 public:
  virtual std::vector<c10::ScalarType> supported_dtypes() const = 0;

#if SOFTNPU_TORCH_AT_LEAST(2, 10)
  c10::DeviceCapability getDeviceCapability(c10::Device /*device*/) const final {
    c10::DeviceCapability capability;
    auto& bits = capability.capability_data.capability_bits;
    bits = 0;
    for (const c10::ScalarType dtype : supported_dtypes()) bits |= 1ULL << static_cast<int>(dtype);
    return capability;
  }
#endif
#if !SOFTNPU_TORCH_AT_LEAST(2, 11)
  virtual void* getStreamNativeHandle(c10::Stream stream) const = 0;
#endif
#if !SOFTNPU_TORCH_AT_LEAST(2, 12)
  virtual bool isStreamCapturing(const c10::Stream& stream) const = 0;
#endif
};

}  // namespace softnpu::compat
