// Reductions, scans, histograms and products.

#include <ATen/native/ReduceOpsUtils.h>

#include "ops/aten/shapes/common.h"

namespace softnpu::shapes {
namespace {

// An empty list of axes stands for all of them.
Shape reduced(const Tensor& self, at::IntArrayRef axes, bool keepdim, at::ScalarType dtype) {
  return Shape::contiguous(at::meta::get_reduction_shape(self, axes, keepdim), dtype);
}

// Sums and products of integers are taken in int64.
at::ScalarType accumulated_dtype(const Tensor& self, std::optional<at::ScalarType> asked) {
  const bool integral = at::isIntegralType(self.scalar_type(), /*includeBool=*/true);
  return asked.value_or(integral ? at::kLong : self.scalar_type());
}

Shapes one_element(const Tensor& self) {
  return {Shape::contiguous({}, self.scalar_type())};
}

Shapes extreme(const Tensor& self) {
  TORCH_CHECK(self.numel() > 0, "Expected reduction dim to be specified for input.numel() == 0.");
  return one_element(self);
}

Shapes both_extremes(const Tensor& self) {
  return {extreme(self).front(), extreme(self).front()};
}

Shapes both_extremes_along(const Tensor& self, std::int64_t axis, bool keepdim) {
  const Shape shape = reduced(self, axis, keepdim, self.scalar_type());
  return {shape, shape};
}

Shapes values_and_indices(const Tensor& self, std::int64_t axis, bool keepdim) {
  axis = at::maybe_wrap_dim(axis, self.dim());
  TORCH_CHECK_INDEX(self.dim() == 0 || self.size(axis) > 0, "Expected reduction dim ", axis,
                    " to have non-zero size.");
  return {reduced(self, axis, keepdim, self.scalar_type()),
          reduced(self, axis, keepdim, at::kLong)};
}

Shapes kthvalue(const Tensor& self, std::int64_t k, std::int64_t axis, bool keepdim) {
  TORCH_CHECK(k >= 1 && k <= (self.dim() == 0 ? 1 : self.size(axis)),
              "kthvalue(): selected number k out of range for dimension ", axis);
  return values_and_indices(self, axis, keepdim);
}

Shapes prod(const Tensor& self, std::optional<at::ScalarType> dtype) {
  return {Shape::contiguous({}, accumulated_dtype(self, dtype))};
}

Shapes nansum(const Tensor& self, const DimVector& axes, bool keepdim,
              std::optional<at::ScalarType> dtype) {
  return {reduced(self, axes, keepdim, accumulated_dtype(self, dtype))};
}

Shapes count_nonzero(const Tensor& self, const DimVector& axes) {
  return {reduced(self, axes, /*keepdim=*/false, at::kLong)};
}

Shapes variance(const Tensor& self, const DimVector& axes, const IValue& /*correction*/,
                bool keepdim) {
  TORCH_CHECK(self.is_floating_point() || self.is_complex(),
              "std and var only support floating point and complex dtypes");
  return {reduced(self, axes, keepdim, c10::toRealValueType(self.scalar_type()))};
}

Shapes variance_and_mean(const Tensor& self, const DimVector& axes, const IValue& correction,
                         bool keepdim) {
  return {variance(self, axes, correction, keepdim).front(),
          reduced(self, axes, keepdim, self.scalar_type())};
}

Shapes sum_of_powers(const Tensor& self, const IValue& /*order*/, const DimVector& axes,
                     bool keepdim, std::optional<at::ScalarType> dtype) {
  return {reduced(self, axes, keepdim, c10::toRealValueType(dtype.value_or(self.scalar_type())))};
}

Shapes trace(const Tensor& self) {
  TORCH_CHECK(self.dim() == 2, "trace: expected a matrix, but got tensor with dim ", self.dim());
  return prod(self, std::nullopt);
}

Shapes dot(const Tensor& self, const Tensor& other) {
  TORCH_CHECK(self.dim() == 1 && self.sizes() == other.sizes(),
              "Expected two vectors of one size, but got shapes ", self.sizes(), " and ",
              other.sizes());
  check_same_dtype(self, other);
  return one_element(self);
}

// PyTorch's own shape function for this leaves the dtypes to the kernel.
Shapes mm(const Tensor& self, const Tensor& other) {
  TORCH_CHECK(self.dim() == 2, "self must be a matrix");
  TORCH_CHECK(other.dim() == 2, "mat2 must be a matrix");
  TORCH_CHECK(self.size(1) == other.size(0), "mat1 and mat2 shapes cannot be multiplied (",
              self.size(0), "x", self.size(1), " and ", other.size(0), "x", other.size(1), ")");
  TORCH_CHECK(self.dtype() == other.dtype(),
              "expected m1 and m2 to have the same dtype, but got: ", self.dtype(),
              " != ", other.dtype());
  return {Shape::contiguous({self.size(0), other.size(1)}, self.scalar_type())};
}

Shapes linear_combination(const Tensor& input, const Tensor& coefficients) {
  TORCH_CHECK(input.dim() > 0 && coefficients.dim() == 2, "Expected a matrix of coefficients");
  DimVector sizes(input.sizes());
  sizes.front() = coefficients.size(0);
  return {Shape::contiguous(sizes, input.scalar_type())};
}

Shapes cdist(const Tensor& left, const Tensor& right) {
  TORCH_CHECK(left.dim() >= 2 && right.dim() >= 2 && left.size(-1) == right.size(-1),
              "cdist needs matrices with the same number of columns, but got shapes ", left.sizes(),
              " and ", right.sizes());
  check_same_dtype(left, right);
  DimVector sizes = at::infer_size_dimvector(left.sizes().slice(0, left.dim() - 2),
                                             right.sizes().slice(0, right.dim() - 2));
  sizes.append({left.size(-2), right.size(-2)});
  return {Shape::contiguous(sizes, left.scalar_type())};
}

Shapes histc(const Tensor& self, std::int64_t bins) {
  TORCH_CHECK(bins > 0, "bins must be > 0, but got ", bins);
  return {Shape::contiguous({bins}, self.scalar_type())};
}

// `bins` is their number or their edges.
Shapes histogram(const Tensor& self, const IValue& bins) {
  const std::int64_t count = bins.isTensor() ? bins.toTensor().numel() - 1 : bins.toInt();
  return {histc(self, count).front(), Shape::contiguous({count + 1}, self.scalar_type())};
}

Shapes histogram_by_counts(const Tensor& self, const DimVector& bins) {
  return {Shape::contiguous(bins, self.scalar_type())};
}

Shapes histogram_by_edges(const Tensor& self, const std::vector<Tensor>& edges) {
  DimVector bins;
  for (const Tensor& along_axis : edges) bins.push_back(along_axis.numel() - 1);
  return histogram_by_counts(self, bins);
}

Shapes geqrf(const Tensor& self) {
  TORCH_CHECK(self.dim() >= 2, "torch.geqrf: input must have at least 2 dimensions.");
  DimVector factors(self.sizes().slice(0, self.dim() - 1));
  factors.back() = std::min(self.size(-2), self.size(-1));
  return {contiguous_like(self), Shape::contiguous(factors, self.scalar_type())};
}

const ShapeFunction kReductionShapes[] = {
    {{"median", "nanmedian"}, one_element},
    {{"max", "min"}, extreme},
    {{"_aminmax"}, both_extremes},
    {{"_aminmax.dim"}, both_extremes_along},
    {{"median.dim", "nanmedian.dim", "mode"}, values_and_indices},
    {{"kthvalue"}, kthvalue},
    {{"prod"}, prod},
    {{"nansum"}, nansum},
    {{"count_nonzero.dim_IntList"}, count_nonzero},
    {{"var.correction", "std.correction"}, variance},
    {{"var_mean.correction", "std_mean.correction"}, variance_and_mean},
    {{"linalg__powsum"}, sum_of_powers},
    {{"_logcumsumexp", "_masked_softmax", "_masked_softmax_backward"}, contiguous_like_first},
    {{"trace"}, trace},
    {{"dot", "vdot"}, dot},
    {{"mm"}, mm},
    {{"_compute_linear_combination"}, linear_combination},
    {{"_cdist_forward"}, cdist},
    {{"histc"}, histc},
    {{"histogram.bin_ct", "histogram.bins_tensor"}, histogram},
    {{"_histogramdd_from_bin_cts"}, histogram_by_counts},
    {{"_histogramdd_from_bin_tensors"}, histogram_by_edges},
    {{"geqrf"}, geqrf},
};

}  // namespace
}  // namespace softnpu::shapes
