// Dropout. PyTorch's CPU kernel would draw from the CPU's generator, so it is built from
// operators that draw from the device's.

#include <ATen/ops/empty_like.h>
#include <ATen/ops/ones_like.h>
#include <torch/library.h>

namespace softnpu {
namespace {

void check_probability(double p) {
  TORCH_CHECK(p >= 0 && p <= 1, "dropout probability has to be between 0 and 1, but got ", p);
}

// The chip can capture dropout, but not bernoulli_.
at::Tensor draw_kept(const at::Tensor& input, double p) {
  return at::empty_like(input, at::kFloat).uniform_().ge(p);
}

double scale_for(double p) {
  return p == 1 ? 0 : 1 / (1 - p);
}

std::tuple<at::Tensor, at::Tensor> native_dropout(const at::Tensor& input, double p,
                                                  std::optional<bool> train) {
  if (!train.value_or(true)) return {input.clone(), at::ones_like(input, at::kBool)};
  check_probability(p);
  const at::Tensor kept = draw_kept(input, p);
  return {input.mul(kept).mul_(scale_for(p)), kept};
}

// For one seed it drops the same elements as the form above.
at::Tensor& dropout_in_place(at::Tensor& self, double p, bool train) {
  check_probability(p);
  if (!train || p == 0 || self.sym_numel() == 0) return self;
  return self.mul_(draw_kept(self, p)).mul_(scale_for(p));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("native_dropout", &native_dropout);
  library.impl("dropout_", &dropout_in_place);
}

// Its parts give the gradient.
TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  library.impl("dropout_", &dropout_in_place);
}

}  // namespace softnpu
