// torch.nn.functional.gelu, which most chips compute with tanh whatever `approximate` says.

#include "backend/bridge/host_call.h"
#include "chips/facts.h"
#include "ops/common/rows.h"
#include "runtime/runtime.h"

namespace softnpu {
namespace {

void choose_gelu_form(const Operator& op, std::span<c10::IValue> arguments) {
  c10::IValue& form = arguments[op.argument_index("approximate")];
  const bool always_tanh =
      !compatible_impl() && !Runtime::get().settings().chip.has(chips::kExactGelu);
  if (always_tanh && form.toStringView() == "none") form = "tanh";
}

// PyTorch's kernel for the form with tanh takes three times as long as its exact one. Where that
// costs little it is kept, so that small results have the CPU's bits.
void compute_gelu(const Operator& op, Stack& stack) {
  constexpr std::int64_t kFewestElements = 16384;
  if (op.written.empty() || stack[0].toTensor().numel() < kFewestElements)
    return run_cpu_kernel(op, stack);
  const at::Tensor& input = stack[0].toTensor();
  const at::Tensor out = stack[op.written[0]].toTensor();
  const at::ScalarType dtype = input.scalar_type();
  if (stack[1].toStringView() != "tanh" || (dtype != at::kFloat && !is_narrow_float(dtype)) ||
      out.scalar_type() != dtype || out.sizes() != input.sizes() ||
      out.strides() != input.strides() || !input.is_non_overlapping_and_dense() || input.is_neg() ||
      (out.is_alias_of(input) && !out.is_same(input))) {
    return run_cpu_kernel(op, stack);
  }
  kernels::gelu({element_of(input), input.numel(), input.const_data_ptr(), out.data_ptr()});
  stack.assign(1, out);
}

const Adjust gelu({"gelu", "gelu_"}, {.prepare = choose_gelu_form, .kernel = compute_gelu});
const Adjust gelu_gradient({"gelu_backward"}, {.prepare = choose_gelu_form});

}  // namespace
}  // namespace softnpu
