// The out= overload of an operator that is composed of others.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/native/Resize.h>

namespace softnpu {

inline at::Tensor& write_out(at::Tensor& out, const at::Tensor& result) {
  TORCH_CHECK(out.dtype() == result.dtype() && out.device() == result.device(),
              "Expected out tensor to have dtype ", result.dtype(), " on ", result.device(),
              ", but got ", out.dtype(), " on ", out.device());
  at::native::resize_output(out, result.sizes());
  return out.copy_(result);
}

}  // namespace softnpu
