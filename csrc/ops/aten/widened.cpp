// Operators whose CPU kernels are slow or coarse in a dtype that the chip takes. They run in a
// wider one and round once.

#include <ATen/ops/addcmul.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/ones.h>
#include <torch/library.h>

#include "backend/bridge/host_call.h"
#include "kernels/isa.h"
#include "ops/common/elements.h"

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
  (native ? run_cpu_kernel : run_product)(op, stack);
}

void count_in_bins(const Operator& op, Stack& stack) {
  const at::ScalarType dtype = stack[0].toTensor().scalar_type();
  if (!at::isIntegralType(dtype, /*includeBool=*/false)) return run_widened(op, stack);
  run_converted(op, stack, dtype, at::kDouble);
}

// The parameters may be float32 beside a 16-bit input, and their gradients then are too.
void differentiate_norm(const Operator& op, Stack& stack) {
  const at::Tensor input = stack[1].toTensor();
  if (!op.written.empty() || !at::isReducedFloatingType(input.scalar_type()))
    return run_cpu_kernel(op, stack);
  at::ScalarType parameter_dtype = input.scalar_type();
  for (const char* name : {"bias", "weight"}) {
    if (const std::optional<int> index = op.schema().argumentIndexWithName(name)) {
      for_each_tensor(stack[*index],
                      [&](const at::Tensor& tensor) { parameter_dtype = tensor.scalar_type(); });
    }
  }
  for (c10::IValue& argument : stack) {
    argument =
        map_tensors(argument, [](const at::Tensor& tensor) { return tensor.to(at::kFloat); });
  }
  run_cpu_kernel(op, stack);
  for (std::size_t index = 0; index < stack.size(); ++index) {
    const at::ScalarType dtype = index > 0 ? parameter_dtype : input.scalar_type();
    stack[index] =
        map_tensors(stack[index], [&](const at::Tensor& grad) { return grad.to(dtype); });
  }
}

// The CPU kernel of add rounds alpha to bfloat16, and sometimes the product too. That of addcmul
// does neither, and needs no wider copies. In float16, upstream's tests want the CPU's results.
void add_scaled(const Operator& op, Stack& stack) {
  const at::Tensor& self = stack[0].toTensor();
  const at::Tensor& other = stack[1].toTensor();
  const at::Scalar alpha = stack[2].toScalar();
  at::Tensor out = stack[op.written[0]].toTensor();
  const at::ScalarType dtype = out.scalar_type();
  if (dtype != at::kBFloat16 || self.scalar_type() != dtype || other.scalar_type() != dtype ||
      alpha.isComplex() || alpha.isBoolean() || std::abs(alpha.toDouble()) == 1) {
    return run_cpu_kernel(op, stack);
  }
  const double factor = op.name.starts_with("aten::sub") ? -alpha.toDouble() : alpha.toDouble();
  at::addcmul_out(out, self, other, at::ones({}, dtype), factor);
  stack.assign(1, out);
}

// `dtype` names the result's dtype, and the CPU kernel would also multiply in it.
void multiply_elements(const Operator& op, Stack& stack) {
  c10::IValue& asked = stack[op.argument_index("dtype")];
  const at::ScalarType dtype = stack[0].toTensor().scalar_type();
  if (asked.toOptional<at::ScalarType>().value_or(dtype) != dtype) return run_cpu_kernel(op, stack);
  if (is_narrow_float(dtype) && !asked.isNone()) asked = at::kFloat;
  widen_matching(op, stack);
}

// In bfloat16 the CPU rounds the exponent, and each step of a cube. A square has only one step, but
// in float16 it is slow unless it is a product.
void raise_to_number(const Operator& op, Stack& stack) {
  const at::Tensor& base = stack[0].toTensor();
  if (at::Tensor out = stack[op.written[0]].toTensor();
      base.scalar_type() == at::kHalf && out.scalar_type() == at::kHalf &&
      !stack[1].toScalar().isComplex() && stack[1].toScalar().toDouble() == 2) {
    at::mul_out(out, base, base);
    return stack.assign(1, out);
  }
  const bool is_coarse = stack[0].toTensor().scalar_type() == at::kBFloat16 &&
                         !stack[1].toScalar().isComplex() && stack[1].toScalar().toDouble() != 2;
  (is_coarse ? widen_matching : run_cpu_kernel)(op, stack);
}

const Adjust convolutions({"convolution", "convolution_backward"}, {.kernel = convolve});
// Its out= form is built from parts that refuse any device they do not know.
const Adjust modes({"mode"}, {});
const Adjust histograms({"histc"}, {.kernel = count_in_bins});
const Adjust products({"addbmm", "addbmm_", "_addmm_activation", "_native_multi_head_attention",
                       "_transformer_encoder_layer_fwd", "linalg_matrix_exp",
                       "_slow_conv2d_forward", "_slow_conv2d_backward", "slow_conv3d_forward",
                       "slow_conv_dilated2d", "slow_conv_dilated3d", "slow_conv_transpose2d",
                       "slow_conv_transpose3d"},
                      {.kernel = run_product});
// The CPU rounds each step of these to 16 bits.
const Adjust stepwise({"_add_relu", "_add_relu_", "logsumexp", "binary_cross_entropy_with_logits",
                       "col2im", "embedding_dense_backward", "grid_sampler_2d",
                       "grid_sampler_2d_backward", "grid_sampler_3d", "grid_sampler_3d_backward",
                       "upsample_bicubic2d_backward", "upsample_bilinear2d_backward",
                       "upsample_linear1d", "upsample_linear1d_backward", "upsample_trilinear3d",
                       "upsample_trilinear3d_backward"},
                      {.kernel = widen_matching});
// The CPU's 16-bit kernels for these take an element at a time.
const Adjust unvectorised({"_adaptive_avg_pool2d", "_adaptive_avg_pool3d", "acos.out", "argmax.out",
                           "argmin.out", "atan.out", "erfc.out", "erfc_", "erfinv.out", "erfinv_",
                           "logit", "special_i1e.out", "std.correction", "tan.out", "tanh.out",
                           "tanh_", "var.correction"},
                          {.kernel = widen_matching});
const Adjust powers({"pow.Tensor_Scalar_out", "pow_.Scalar"}, {.kernel = raise_to_number});
const Adjust norms({"native_batch_norm_backward", "native_layer_norm_backward"},
                   {.kernel = differentiate_norm});
const Adjust scaled_sums({"add.out", "add_.Tensor", "sub.out", "sub_.Tensor"},
                         {.kernel = add_scaled});
const Adjust element_products({"prod"}, {.kernel = multiply_elements});
const Adjust class_losses({"nll_loss_forward", "nll_loss_backward", "nll_loss2d_forward",
                           "nll_loss2d_backward", "multilabel_margin_loss_forward",
                           "multilabel_margin_loss_backward"},
                          {.kernel = widen_matching});

}  // namespace

// Where torch._convolution ends up.
TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("convolution_overrideable", &at::convolution);
}

}  // namespace softnpu
