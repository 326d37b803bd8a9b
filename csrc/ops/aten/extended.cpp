// Arguments that the chip's kernels take and the CPU's refuse, where no conversion of a dtype would
// do. Source: the operators' kernels and tests in Ascend/op-plugin.

#include <ATen/TensorOperators.h>
#include <ATen/ops/where.h>

#include "backend/bridge/host_call.h"

namespace softnpu {
namespace {

// The CPU has no half_to_float, so the input is widened first.
void normalise_exponentials(const Operator& op, Stack& stack) {
  c10::IValue& half_to_float = stack[op.argument_index("half_to_float")];
  if (half_to_float.toBool()) {
    if (narrow_float_in(Values(stack).first(1))) stack[0] = stack[0].toTensor().to(at::kFloat);
    half_to_float = false;
    return run_cpu_kernel(op, stack);
  }
  // The CPU rounds each step of log_softmax to 16 bits.
  const bool widens =
      op.name == "aten::_log_softmax" &&
      (op.outs.empty() || stack.back().toTensor().dtype() == stack[0].toTensor().dtype());
  (widens ? run_widened : run_cpu_kernel)(op, stack);
}

// After half_to_float, the gradient arrives in float32 and leaves in float16.
void differentiate_softmax(const Operator& op, Stack& stack) {
  c10::IValue& input_dtype = stack[op.argument_index("input_dtype")];
  if (stack[0].toTensor().scalar_type() != at::kFloat || input_dtype.toScalarType() != at::kHalf) {
    return run_cpu_kernel(op, stack);
  }
  input_dtype = at::kFloat;
  run_widened(op, stack);
}

// PyTorch's own shape function refuses p = 0.
Shapes renorm_shapes(const at::Tensor& self, const at::Scalar& order, std::int64_t axis) {
  TORCH_CHECK(self.dim() > 1, "renorm: input needs at least 2 dimensions, got ", self.dim());
  at::maybe_wrap_dim(axis, self.dim());
  TORCH_CHECK(!order.isComplex(), "renorm: p must be real-valued");
  return {Shape::contiguous(self.sizes(), self.scalar_type())};
}

// The norm of order 0 counts the elements that are not zero.
void renorm_from_order_zero(const Operator& op, Stack& stack) {
  const at::Tensor self = stack[0].toTensor();
  const at::Tensor out = stack[op.written[0]].toTensor();
  const double limit = stack[3].toScalar().toDouble();
  if (!stack[1].toScalar().equal(0) || limit < 0 || self.dim() < 2 || !self.is_floating_point() ||
      out.dtype() != self.dtype()) {
    return run_widened(op, stack);
  }
  const std::int64_t axis = at::maybe_wrap_dim(stack[2].toInt(), self.dim());
  at::DimVector sizes(self.dim(), 1);
  sizes[axis] = self.size(axis);
  const at::Tensor counts = self.ne(0).to(at::kDouble).sum_to_size(sizes);
  out.copy_(self * at::where(counts > limit, limit / (counts + 1e-7), 1));
  stack.assign(1, out);
}

void round_integers_too(const Operator& op, Stack& stack) {
  const at::Tensor self = stack[0].toTensor();
  const at::ScalarType dtype = self.scalar_type();
  if (dtype != at::kInt && dtype != at::kLong) return run_cpu_kernel(op, stack);
  if (stack[1].toInt() < 0) return run_converted(op, stack, dtype, at::kDouble);
  stack.assign(1, op.written.empty() ? self.clone() : stack[op.written[0]].toTensor().copy_(self));
}

const Adjust softmaxes({"_softmax", "_log_softmax"}, {.kernel = normalise_exponentials});
const Adjust softmax_gradients({"_softmax_backward_data.out", "_log_softmax_backward_data.out"},
                               {.kernel = differentiate_softmax});
const ShapeFunction renorm_shape_function({"renorm", "renorm_"}, renorm_shapes);
const Adjust renorms({"renorm.out", "renorm_"}, {.kernel = renorm_from_order_zero});
const Adjust roundings({"round.decimals", "round.decimals_out", "round_.decimals"},
                       {.kernel = round_integers_too});

}  // namespace
}  // namespace softnpu
