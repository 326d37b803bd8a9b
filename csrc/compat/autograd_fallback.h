// Gives the device's autograd key the fallback that newer versions register themselves.
#pragma once

#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/library.h>

#include "compat/version.h"

namespace softnpu::compat {

// Without it, an operator that has a device kernel but no derivative could not be called.
inline void register_autograd_fallback() {
#if !SOFTNPU_TORCH_AT_LEAST(2, 10)
  static auto& library = *new torch::Library(
      torch::Library::IMPL, "_", c10::DispatchKey::AutogradPrivateUse1, __FILE__, __LINE__);
  library.fallback(torch::autograd::basicAutogradNotImplementedFallback());
#endif
}

}  // namespace softnpu::compat
