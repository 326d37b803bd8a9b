// torch.nn.functional.scaled_dot_product_attention, on the CPU's float32 flash kernel.

#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice_native.h>
#include <torch/library.h>

#include "backend/bridge/host_call.h"

namespace softnpu {
namespace {

void attend(const Operator& op, Stack& stack) {
  const at::ScalarType dtype = stack[0].toTensor().scalar_type();
  for (c10::IValue& argument : stack) {
    argument = map_tensors(argument, [&](const at::Tensor& tensor) {
      return tensor.to(c10::promoteTypes(tensor.scalar_type(), at::kFloat));
    });
  }
  run_cpu_kernel(op, stack);
  stack[0] = stack[0].toTensor().to(dtype);  // The log-sum-exp stays float32.
}

const Adjust forward({"_scaled_dot_product_flash_attention_for_cpu"}, {.kernel = attend});
const Adjust backward({"_scaled_dot_product_flash_attention_for_cpu_backward"},
                      {.kernel = run_widened});

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("_fused_sdp_choice", &at::native::_fused_sdp_choice_cpp);
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(
      &at::native::_fused_sdp_choice_cpp);
}

}  // namespace softnpu
