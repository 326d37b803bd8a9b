// Loss functions, and the fused layers of torch.nn.Transformer.

#include <ATen/core/Reduction.h>

#include <algorithm>

#include "ops/aten/shapes/common.h"

namespace softnpu::shapes {
namespace {

Shape loss(at::IntArrayRef unreduced, at::ScalarType dtype, std::int64_t reduction) {
  return Shape::contiguous(reduction == at::Reduction::None ? unreduced : at::IntArrayRef(), dtype);
}

Shapes binary_cross_entropy(const Tensor& self, const Tensor& target, const Tensor& /*weight*/,
                            std::int64_t reduction) {
  check_same_dtype(self, target);
  return {loss(self.sizes(), self.scalar_type(), reduction)};
}

Shapes huber_loss(const Tensor& self, const Tensor& target, std::int64_t reduction) {
  return {loss(at::infer_size_dimvector(self.sizes(), target.sizes()),
               at::promoteTypes(self.scalar_type(), target.scalar_type()), reduction)};
}

Shapes elementwise_loss_backward(const Tensor& /*grad*/, const Tensor& self, const Tensor& target) {
  return {Shape::contiguous(at::infer_size_dimvector(self.sizes(), target.sizes()),
                            self.scalar_type())};
}

Shapes nll_loss2d(const Tensor& self, const Tensor& target, const Tensor& weight,
                  std::int64_t reduction) {
  TORCH_CHECK(self.dim() == 4 && target.sizes().equals({self.size(0), self.size(2), self.size(3)}),
              "size mismatch (got input: ", self.sizes(), " , target: ", target.sizes(), ")");
  TORCH_CHECK(!target.is_floating_point(), "expected scalar type Long but found ",
              target.scalar_type());
  TORCH_CHECK(!weight.defined() || weight.numel() == self.size(1),
              "weight tensor should be defined either for all or no classes");
  check_same_dtype(self, weight);
  return {loss(target.sizes(), self.scalar_type(), reduction),
          Shape::contiguous({}, self.scalar_type())};
}

// The lengths are on the host, so this overload needs no data from the device.
Shapes ctc_loss(const Tensor& log_probs, const Tensor& /*targets*/, const IValue& /*input_lengths*/,
                const DimVector& target_lengths) {
  TORCH_CHECK(log_probs.dim() == 3 && log_probs.numel() > 0 &&
                  std::ssize(target_lengths) == log_probs.size(1),
              "Expected 3D log_probs, not empty, and a target length for each entry of the batch");
  const std::int64_t states = 2 * std::ranges::max(target_lengths) + 1;
  return {
      Shape::contiguous({log_probs.size(1)}, log_probs.scalar_type()),
      Shape::contiguous({log_probs.size(1), log_probs.size(0), states}, log_probs.scalar_type())};
}

Shapes split_attention_heads(const Tensor& qkv, const Tensor& /*bias*/, std::int64_t heads) {
  TORCH_CHECK(qkv.dim() == 3 && heads > 0 && qkv.size(2) % (3 * heads) == 0, "Cannot split ",
              qkv.sizes(), " into a query, key and value of ", heads, " heads");
  const Shape part = Shape::contiguous({qkv.size(0), heads, qkv.size(1), qkv.size(2) / 3 / heads},
                                       qkv.scalar_type());
  return {part, part, part};
}

const ShapeFunction kLossShapes[] = {
    {{"binary_cross_entropy"}, binary_cross_entropy},
    {{"huber_loss"}, huber_loss},
    {{"mse_loss_backward", "huber_loss_backward", "smooth_l1_loss_backward"},
     elementwise_loss_backward},
    {{"nll_loss2d_forward"}, nll_loss2d},
    {{"_ctc_loss"}, ctc_loss},
    {{"binary_cross_entropy_backward", "nll_loss2d_backward", "multi_margin_loss_backward",
      "multilabel_margin_loss_backward", "_ctc_loss_backward", "_ctc_loss_backward.Tensor",
      "glu_backward"},
     contiguous_like_second},
    {{"_transformer_encoder_layer_fwd", "glu_jvp", "glu_backward_jvp"}, contiguous_like_first},
    {{"_transform_bias_rescale_qkv"}, split_attention_heads},
};

}  // namespace
}  // namespace softnpu::shapes
