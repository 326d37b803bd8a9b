// Factories, and operators that only rearrange elements.

#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/native/RangeUtils.h>

#include "ops/aten/shapes/common.h"

namespace softnpu::shapes {
namespace {

Shapes arange(const at::Scalar& start, const at::Scalar& end, const at::Scalar& step,
              const Tensor& out) {
  // The count is exact for int64, and taken in double for every other dtype.
  const std::int64_t count = out.scalar_type() == at::kLong
                                 ? at::native::compute_arange_size<std::int64_t>(start, end, step)
                                 : at::native::compute_arange_size<double>(start, end, step);
  // PyTorch leaves alone an output that has that many elements, whatever its shape.
  return {out.numel() == count ? Shape::like(out) : Shape::contiguous({count}, out.scalar_type())};
}

Shapes evenly_spaced(std::int64_t steps, const Tensor& out) {
  TORCH_CHECK(steps >= 0, "number of steps must be non-negative");
  return {out.numel() == steps ? Shape::like(out) : Shape::contiguous({steps}, out.scalar_type())};
}

Shapes linspace(const IValue& /*start*/, const IValue& /*end*/, std::int64_t steps,
                const Tensor& out) {
  return evenly_spaced(steps, out);
}

Shapes logspace(const IValue& /*start*/, const IValue& /*end*/, std::int64_t steps,
                const IValue& /*base*/, const Tensor& out) {
  return evenly_spaced(steps, out);
}

Shapes eye(std::int64_t rows, std::int64_t columns, const Tensor& out) {
  return {Shape::contiguous({rows, columns}, out.scalar_type())};
}

Shapes square_eye(std::int64_t size, const Tensor& out) {
  return eye(size, size, out);
}

Shapes randperm(std::int64_t count, const IValue& /*generator*/, const Tensor& out) {
  return {Shape::contiguous({count}, out.scalar_type())};
}

Shapes flip(const Tensor& self, const DimVector& axes) {
  at::dim_list_to_bitset(at::IntArrayRef(axes), self.dim());
  return {Shape::like(self)};
}

Shapes roll(const Tensor& self, const DimVector& shifts, const DimVector& axes) {
  TORCH_CHECK(shifts.size() == std::max<std::size_t>(axes.size(), 1),
              "shifts and dimensions must align. shifts: ", shifts.size(), ", dims:", axes.size());
  for (const std::int64_t axis : axes) at::maybe_wrap_dim(axis, self.dim());
  return {in_memory_format_of(self, self.sizes())};
}

Shapes repeat(const Tensor& self, const DimVector& repeats) {
  TORCH_CHECK(std::ssize(repeats) >= self.dim(),
              "Number of dimensions of repeat dims can not be smaller than number of dimensions of "
              "tensor");
  DimVector sizes = repeats;
  for (std::int64_t axis = 0; axis < self.dim(); ++axis) {
    std::int64_t& size = sizes[sizes.size() - self.dim() + axis];
    TORCH_CHECK(!__builtin_mul_overflow(size, self.size(axis), &size),
                "The repeated tensor's size overflows");
  }
  return {Shape::contiguous(sizes, self.scalar_type())};
}

Shapes narrow_copy(const Tensor& self, std::int64_t axis, std::int64_t start, std::int64_t length) {
  const std::int64_t size = self.size(axis);
  const std::int64_t first = start < 0 ? start + size : start;
  TORCH_CHECK_INDEX(first >= 0 && length >= 0 && first <= size - length, "start (", start,
                    ") + length (", length, ") exceeds dimension size (", size, ").");
  DimVector sizes(self.sizes());
  sizes[at::maybe_wrap_dim(axis, self.dim())] = length;
  return {Shape::contiguous(sizes, self.scalar_type())};
}

Shapes stack(const std::vector<Tensor>& tensors, std::int64_t axis) {
  TORCH_CHECK(!tensors.empty(), "stack expects a non-empty TensorList");
  DimVector sizes(tensors.front().sizes());
  at::ScalarType dtype = tensors.front().scalar_type();
  for (const Tensor& tensor : tensors) {
    TORCH_CHECK(tensor.sizes().equals(sizes), "stack expects each tensor to be equal size");
    dtype = at::promoteTypes(dtype, tensor.scalar_type());
  }
  sizes.insert(sizes.begin() + at::maybe_wrap_dim(axis, std::ssize(sizes) + 1),
               std::ssize(tensors));
  return {Shape::contiguous(sizes, dtype)};
}

Shapes pixel_shuffle(const Tensor& self, std::int64_t factor) {
  TORCH_CHECK(self.dim() >= 3 && factor > 0 && self.size(-3) % factor == 0 &&
                  self.size(-3) / factor % factor == 0,
              "pixel_shuffle cannot upscale a tensor of shape ", self.sizes(), " by ", factor);
  DimVector sizes(self.sizes().slice(0, self.dim() - 3));
  sizes.append({self.size(-3) / factor / factor, self.size(-2) * factor, self.size(-1) * factor});
  return {in_memory_format_of(self, sizes)};
}

Shapes pixel_unshuffle(const Tensor& self, std::int64_t factor) {
  TORCH_CHECK(
      self.dim() >= 3 && factor > 0 && self.size(-2) % factor == 0 && self.size(-1) % factor == 0,
      "pixel_unshuffle cannot downscale a tensor of shape ", self.sizes(), " by ", factor);
  DimVector sizes(self.sizes().slice(0, self.dim() - 3));
  sizes.append({self.size(-3) * factor * factor, self.size(-2) / factor, self.size(-1) / factor});
  return {in_memory_format_of(self, sizes)};
}

Shapes channel_shuffle(const Tensor& self, std::int64_t groups) {
  TORCH_CHECK(self.dim() > 2 && groups > 0 && self.size(1) % groups == 0,
              "channel_shuffle cannot divide a tensor of shape ", self.sizes(), " into ", groups,
              " groups");
  return {in_memory_format_of(self, self.sizes())};
}

Shapes reflection_pad2d(const Tensor& self, const DimVector& padding) {
  TORCH_CHECK(padding.size() == 4 && (self.dim() == 3 || self.dim() == 4),
              "Expected 4 amounts of padding and a 3D or 4D tensor");
  DimVector sizes(self.sizes());
  for (std::size_t side = 0; side < padding.size(); ++side) {
    const std::size_t axis = sizes.size() - 1 - side / 2;
    TORCH_CHECK(padding[side] < self.sizes()[axis],
                "Padding size should be less than the corresponding input dimension");
    sizes[axis] += padding[side];
  }
  return {in_memory_format_of(self, sizes)};
}

Shapes unfold_backward(const Tensor& grad, const DimVector& input_sizes) {
  return {Shape::contiguous(input_sizes, grad.scalar_type())};
}

const ShapeFunction kLayoutShapes[] = {
    {{"arange.start_out"}, arange},
    {{"linspace.out"}, linspace},
    {{"logspace.out"}, logspace},
    {{"eye.m_out"}, eye},
    {{"eye.out"}, square_eye},
    {{"randperm.generator_out"}, randperm},
    {{"flip"}, flip},
    {{"roll"}, roll},
    {{"repeat"}, repeat},
    {{"narrow_copy"}, narrow_copy},
    {{"_stack"}, stack},
    {{"pixel_shuffle"}, pixel_shuffle},
    {{"pixel_unshuffle"}, pixel_unshuffle},
    {{"channel_shuffle", "native_channel_shuffle"}, channel_shuffle},
    {{"reflection_pad2d"}, reflection_pad2d},
    {{"unfold_backward"}, unfold_backward},
};

}  // namespace
}  // namespace softnpu::shapes
