// Operators that pick, place or look up elements.

#include <algorithm>

#include "ops/aten/shapes/common.h"

namespace softnpu::shapes {
namespace {

// The sizes of self[indices], by NumPy's rule: the indices broadcast together, and their axes take
// the place of the indexed ones, or go first if those are not adjacent. Masks never come here.
DimVector indexed_sizes(const Tensor& self, c10::ArrayRef<IValue> indices) {
  TORCH_CHECK_INDEX(std::ssize(indices) <= self.dim(), "too many indices for tensor of dimension ",
                    self.dim(), " (got ", indices.size(), ")");
  DimVector kept;
  DimVector picked;
  std::optional<std::size_t> place;
  for (std::int64_t axis = 0; axis < self.dim(); ++axis) {
    const bool indexed = axis < std::ssize(indices) && indices[axis].isTensor() &&
                         indices[axis].toTensor().defined();
    if (!indexed) {
      kept.push_back(self.size(axis));
      continue;
    }
    const Tensor& index = indices[axis].toTensor();
    TORCH_CHECK_INDEX(index.scalar_type() == at::kLong || index.scalar_type() == at::kInt,
                      "tensors used as indices must be long, int, byte or bool tensors");
    TORCH_CHECK_INDEX(self.size(axis) > 0 || index.numel() == 0,
                      "index is out of bounds for dimension with size 0");
    picked = at::infer_size_dimvector(picked, index.sizes());
    place = place.value_or(kept.size()) == kept.size() ? kept.size() : 0;
  }
  TORCH_CHECK_INDEX(place, "at least one index must be provided");
  kept.insert(kept.begin() + *place, picked.begin(), picked.end());
  return kept;
}

Shapes index(const Tensor& self, const IValue& indices) {
  return {Shape::contiguous(indexed_sizes(self, indices.toListRef()), self.scalar_type())};
}

Shapes index_put(const Tensor& self, const IValue& indices, const Tensor& values) {
  TORCH_CHECK(values.scalar_type() == self.scalar_type(),
              "Index put requires the source and destination dtypes match, got ",
              self.scalar_type(), " for the destination and ", values.scalar_type(),
              " for the source.");
  const c10::ArrayRef<IValue> list = indices.toListRef();
  for (std::size_t axis = 0; axis < list.size(); ++axis) {
    if (!list[axis].isTensor() || !list[axis].toTensor().defined()) continue;
    const Tensor& mask = list[axis].toTensor();
    if (mask.scalar_type() != at::kBool && mask.scalar_type() != at::kByte) continue;
    // This is `self[mask] = number`: the mask is the only index.
    TORCH_CHECK_INDEX(axis + mask.dim() <= self.sizes().size() &&
                          self.sizes().slice(axis, mask.dim()) == mask.sizes(),
                      "The shape of the mask ", mask.sizes(), " at index ", axis,
                      " does not match the shape of the indexed tensor ", self.sizes());
    return {};
  }
  const DimVector sizes = indexed_sizes(self, list);
  TORCH_CHECK(at::is_expandable_to(values.sizes(), sizes), "shape mismatch: value tensor of shape ",
              values.sizes(), " cannot be broadcast to indexing result of shape ",
              at::IntArrayRef(sizes));
  return {};
}

Shapes index_select(const Tensor& self, std::int64_t axis, const Tensor& index) {
  axis = at::maybe_wrap_dim(axis, self.dim());
  TORCH_CHECK_INDEX(index.dim() <= 1, "index_select(): Index is supposed to be a vector");
  check_index_dtype(index);
  DimVector sizes(self.sizes());
  if (self.dim() > 0) sizes[axis] = index.numel();
  TORCH_CHECK(self.dim() > 0 ? self.size(axis) > 0 || index.numel() == 0 : index.numel() == 1,
              "index_select(): cannot pick ", index.numel(), " entries from a tensor of shape ",
              self.sizes());
  return {Shape::contiguous(sizes, self.scalar_type())};
}

Shapes index_fill(const Tensor& self, std::int64_t axis, const Tensor& index) {
  at::maybe_wrap_dim(axis, self.dim());
  TORCH_CHECK_INDEX(index.scalar_type() == at::kLong, "Expected dtype int64 for index.");
  TORCH_CHECK(index.dim() <= 1, "Index has to be a vector/scalar");
  return {};
}

Shapes take(const Tensor& self, const Tensor& index) {
  TORCH_CHECK(index.scalar_type() == at::kLong, "Expected a long tensor for index, but got ",
              index.scalar_type());
  TORCH_CHECK_INDEX(self.numel() > 0 || index.numel() == 0, "tried to take from an empty tensor");
  return {Shape::contiguous(index.sizes(), self.scalar_type())};
}

Shapes put(const Tensor& self, const Tensor& index, const Tensor& source) {
  take(self, index);
  check_same_dtype(self, source);
  TORCH_CHECK_INDEX(source.numel() == index.numel(),
                    "Expected source and index to have the same number of elements, but got ",
                    source.numel(), " and ", index.numel());
  return {};
}

Shapes masked_scatter(const Tensor& self, const Tensor& mask, const Tensor& source) {
  check_same_dtype(self, source);
  TORCH_CHECK(mask.scalar_type() == at::kBool && at::is_expandable_to(mask.sizes(), self.sizes()),
              "masked_scatter_ needs a boolean mask that broadcasts to ", self.sizes(),
              ", but got a ", mask.scalar_type(), " one of shape ", mask.sizes());
  return {};
}

// With no `output_size` the call needs the data, and never comes here.
Shapes repeat_interleave(const Tensor& repeats, std::int64_t output_size) {
  TORCH_CHECK(repeats.dim() == 1, "repeat_interleave only accept 1D vector as repeat");
  check_index_dtype(repeats);
  return {Shape::contiguous({output_size}, repeats.scalar_type())};
}

// `values` is a tensor or a number.
Shapes searchsorted(const Tensor& sorted, const IValue& values, bool out_int32) {
  const at::IntArrayRef sizes = values.isTensor() ? values.toTensor().sizes() : at::IntArrayRef();
  const std::size_t rank = sorted.sizes().size();
  TORCH_CHECK(rank == 1 || (rank > 1 && sizes.size() == rank &&
                            sizes.slice(0, rank - 1) == sorted.sizes().slice(0, rank - 1)),
              "The boundaries must be a vector, or match the values in all but the last dimension, "
              "but their shapes are ",
              sorted.sizes(), " and ", sizes);
  return {Shape::contiguous(sizes, out_int32 ? at::kInt : at::kLong)};
}

Shapes bucketize(const IValue& values, const Tensor& boundaries, bool out_int32) {
  TORCH_CHECK(boundaries.dim() == 1, "boundaries tensor must be 1 dimension, but got dim(",
              boundaries.dim(), ")");
  return searchsorted(boundaries, values, out_int32);
}

Shapes multinomial(const Tensor& self, std::int64_t samples, bool replacement) {
  TORCH_CHECK((self.dim() == 1 || self.dim() == 2) && self.is_floating_point(),
              "multinomial needs a vector or matrix of floating-point probabilities");
  TORCH_CHECK(samples > 0 && (replacement || samples <= self.size(-1)), "cannot draw ", samples,
              " samples from ", self.size(-1), " categories");
  TORCH_CHECK(self.size(-1) <= std::int64_t{1} << 24, "number of categories cannot exceed 2^24");
  DimVector sizes(self.sizes());
  sizes.back() = samples;
  return {Shape::contiguous(sizes, at::kLong)};
}

Shapes embedding_backward(const Tensor& grad, const Tensor& indices, std::int64_t rows) {
  check_index_dtype(indices);
  return {Shape::contiguous({rows, grad.size(-1)}, grad.scalar_type())};
}

// The last three results serve the backward operator, and follow the CPU kernel's habits.
template <bool kForBackward>
Shapes embedding_bag(const Tensor& weight, const Tensor& indices, const Tensor& offsets,
                     const IValue& /*scale_grad_by_freq*/, std::int64_t mode,
                     const IValue& /*sparse*/, const Tensor& sample_weights,
                     bool include_last_offset, std::int64_t padding_index) {
  constexpr std::int64_t kSum = 0;
  constexpr std::int64_t kMax = 2;
  TORCH_CHECK(weight.dim() == 2, "weight has to be a 2D Tensor, but got ", weight.dim(), "D");
  check_index_dtype(indices);
  check_index_dtype(offsets);
  check_same_dtype(weight, sample_weights);
  const std::int64_t bags = offsets.size(0) - (include_last_offset ? 1 : 0);
  const at::ScalarType index_dtype = at::promoteTypes(indices.scalar_type(), offsets.scalar_type());
  const bool sums_directly = mode == kSum && weight.scalar_type() != at::kDouble &&
                             weight.stride(1) == 1 && padding_index < 0 &&
                             (!sample_weights.defined() || sample_weights.stride(0) == 1);
  const Shape bag_sizes =
      Shape::contiguous({kForBackward || mode != kSum ? bags : offsets.size(0)}, index_dtype);
  return {Shape::contiguous({bags, weight.size(1)}, weight.scalar_type()),
          Shape::contiguous({sums_directly ? 0 : indices.size(0)}, index_dtype), bag_sizes,
          mode == kMax ? Shape::contiguous({bags, weight.size(1)}, index_dtype) : bag_sizes};
}

const ShapeFunction kIndexingShapes[] = {
    {{"index.Tensor"}, index},
    {{"_index_put_impl_"}, index_put},
    {{"index_select"}, index_select},
    {{"index_fill_.int_Scalar", "index_fill_.int_Tensor"}, index_fill},
    {{"take"}, take},
    {{"put_"}, put},
    {{"masked_scatter_"}, masked_scatter},
    {{"repeat_interleave.Tensor"}, repeat_interleave},
    {{"searchsorted.Tensor", "searchsorted.Scalar"}, searchsorted},
    {{"bucketize.Tensor", "bucketize.Scalar"}, bucketize},
    {{"multinomial"}, multinomial},
    {{"embedding_dense_backward"}, embedding_backward},
    {{"_embedding_bag"}, embedding_bag<true>},
    {{"_embedding_bag_forward_only"}, embedding_bag<false>},
};

}  // namespace
}  // namespace softnpu::shapes
