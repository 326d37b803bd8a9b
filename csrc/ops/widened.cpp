// Operators whose CPU kernels are slow or coarse in a dtype that the chip takes. They run in a
// wider one and round once.

#include <ATen/ops/convolution.h>
#include <torch/library.h>

#include "backend/bridge/host_call.h"
#include "kernels/isa.h"

namespace softnpu {
namespace {

// Widening would hide a mismatch of dtypes, so such a call goes to PyTorch to be refused.
void widen_matching(const Operator& op, Stack& stack) {
  const auto narrow = narrow_float_in(stack);
  bool matching = true;
  for_all_tensors(stack, [&](const at::Tensor& tensor) {
    matching &= !tensor.is_floating_point() || tensor.scalar_type() == narrow;
  });
  (matching ? run_widened : run_cpu_kernel)(op, stack);
}

void convolve(const Operator& op, Stack& stack) {
  const bool native =
      narrow_float_in(stack) == at::kBFloat16 && kernels::has_bfloat16_instructions();
  (native ? run_cpu_kernel : widen_matching)(op, stack);
}

void count_in_bins(const Operator& op, Stack& stack) {
  const at::ScalarType dtype = stack[0].toTensor().scalar_type();
  if (!at::isIntegralType(dtype, /*includeBool=*/false)) return run_widened(op, stack);
  run_converted(op, stack, dtype, at::kDouble);
}

const Adjust convolutions({"convolution", "convolution_backward"}, {.kernel = convolve});
// Its out= form is built from parts that refuse any device they do not know.
const Adjust modes({"mode"}, {});
const Adjust histograms({"histc"}, {.kernel = count_in_bins});
const Adjust products({"addbmm", "addbmm_", "_addmm_activation", "_native_multi_head_attention",
                       "_transformer_encoder_layer_fwd"},
                      {.kernel = widen_matching});

}  // namespace

// Where torch._convolution ends up.
TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("convolution_overrideable", &at::convolution);
}

}  // namespace softnpu
