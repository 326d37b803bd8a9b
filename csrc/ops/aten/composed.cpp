// Operators that the chip has a kernel for, where the CPU has none or one that takes less. Each is
// composed of other operators. Source: their kernels in Ascend/op-plugin, op_plugin/ops/opapi.

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/index_put_native.h>
#include <ATen/ops/one_hot_native.h>
#include <torch/library.h>

#include "backend/bridge/values.h"
#include "ops/aten/write_out.h"
#include "ops/common/optional_tensor.h"

namespace softnpu {
namespace {

using at::IntArrayRef;
using at::Tensor;

// The result has the dtype of the classes.
Tensor one_hot(const Tensor& self, std::int64_t classes) {
  const at::ScalarType dtype = self.scalar_type();
  if (dtype != at::kInt && dtype != at::kByte) return at::native::one_hot(self, classes);
  return at::native::one_hot(self.to(at::kLong), classes).to(dtype);
}

// A CPU tensor may be written at indices that are on the device.
Tensor& index_put(Tensor& self, const c10::List<OptionalTensor>& indices, const Tensor& values,
                  bool accumulate) {
  if (!self.is_cpu()) return at::native::index_put_(self, indices, values, accumulate);
  c10::List<OptionalTensor> on_host;
  for (const OptionalTensor index : indices) {
    on_host.push_back(is_given(index) ? OptionalTensor(index->cpu()) : std::nullopt);
  }
  return at::native::index_put_(self, on_host, values, accumulate);
}

Tensor masked_scale(const Tensor& self, const Tensor& mask, double scale) {
  TORCH_CHECK(self.is_floating_point() && mask.sizes() == self.sizes(),
              "Expected a floating-point tensor and a mask of its shape, but got a ",
              self.scalar_type(), " one of shape ", self.sizes(), " and ", mask.sizes());
  return self.mul(mask).mul(scale).to(self.scalar_type());
}

Tensor convolve_depthwise(const Tensor& self, const Tensor& weight, IntArrayRef kernel_size,
                          const OptionalTensor& bias, IntArrayRef stride, IntArrayRef padding,
                          IntArrayRef dilation) {
  TORCH_CHECK(self.dim() == 4 && weight.dim() == 4 && weight.sizes().slice(2) == kernel_size,
              "Expected a 4-D input and a weight that ends in kernel_size ", kernel_size,
              ", but got ", self.sizes(), " and ", weight.sizes());
  return at::convolution(self, weight, bias, stride, padding, dilation, /*transposed=*/false,
                         /*output_padding=*/{0, 0}, /*groups=*/self.size(1));
}

Tensor& convolve_depthwise_into(const Tensor& self, const Tensor& weight, IntArrayRef kernel_size,
                                const OptionalTensor& bias, IntArrayRef stride, IntArrayRef padding,
                                IntArrayRef dilation, Tensor& out) {
  return write_out(out,
                   convolve_depthwise(self, weight, kernel_size, bias, stride, padding, dilation));
}

Tensor convolve_as_nnpack(const Tensor& input, const Tensor& weight, const OptionalTensor& bias,
                          IntArrayRef padding, IntArrayRef stride) {
  return at::convolution(input, weight, bias, stride, padding, /*dilation=*/{1, 1},
                         /*transposed=*/false, /*output_padding=*/{0, 0}, /*groups=*/1);
}

std::tuple<Tensor, Tensor> differentiate_matmul(const Tensor& grad, const Tensor& self,
                                                const Tensor& other, std::array<bool, 2> wanted) {
  if (!grad.defined()) return {};
  // As in the product itself, a vector is a row on the left and a column on the right.
  const Tensor left = self.dim() == 1 ? self.unsqueeze(0) : self;
  const Tensor right = other.dim() == 1 ? other.unsqueeze(1) : other;
  Tensor of_product = other.dim() == 1 ? grad.unsqueeze(-1) : grad;
  if (self.dim() == 1) of_product = of_product.unsqueeze(-2);
  std::tuple<Tensor, Tensor> grads;
  auto& [of_self, of_other] = grads;
  if (wanted[0]) of_self = of_product.matmul(right.mH()).sum_to_size(left.sizes()).reshape_as(self);
  if (wanted[1])
    of_other = left.mH().matmul(of_product).sum_to_size(right.sizes()).reshape_as(other);
  return grads;
}

// The overloads of the matrix products that take an out_dtype, with or without out=.
void multiply_to_dtype(const c10::OperatorHandle& handle, Stack* stack) {
  const c10::FunctionSchema& schema = handle.schema();
  Stack arguments = torch::jit::pop(*stack, schema.arguments().size());
  Tensor out = schema.is_mutable() ? torch::jit::pop(arguments).toTensor() : Tensor();
  const auto place = arguments.begin() + schema.argumentIndexWithName("out_dtype").value();
  const at::ScalarType dtype = place->toScalarType();
  const at::ScalarType operand_dtype = (place - 1)->toTensor().scalar_type();
  TORCH_CHECK(
      dtype == operand_dtype || (dtype == at::kFloat && at::isReducedFloatingType(operand_dtype)),
      "out_dtype must be the matrices' dtype, or float32 for 16-bit ones, but is ", dtype, " for ",
      operand_dtype);
  arguments.erase(place);
  for (c10::IValue& argument : arguments) {
    argument = map_tensors(argument, [&](const Tensor& tensor) { return tensor.to(dtype); });
  }
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::DispatchKey::AutocastPrivateUse1);
  c10::Dispatcher::singleton().findSchemaOrThrow(schema.name().c_str(), "").callBoxed(arguments);
  const Tensor& product = arguments[0].toTensor();
  stack->emplace_back(out.defined() ? write_out(out, product) : product);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("one_hot", &one_hot);
  library.impl("index_put_", &index_put);
  library.impl("_masked_scale", &masked_scale);
  library.impl("_conv_depthwise2d", &convolve_depthwise);
  library.impl("_conv_depthwise2d.out", &convolve_depthwise_into);
  library.impl("_nnpack_spatial_convolution", &convolve_as_nnpack);
  library.impl("matmul_backward", &differentiate_matmul);
  for (const std::string product : {"mm", "bmm", "addmm", "baddbmm"}) {
    for (const char* overload : {".dtype", ".dtype_out"}) {
      library.impl((product + overload).c_str(),
                   torch::CppFunction::makeFromBoxedFunction<&multiply_to_dtype>());
    }
  }
}

// PyTorch composes one_hot above autograd, which a kernel for the device alone would turn off.
TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  library.impl("one_hot", &one_hot);
}

}  // namespace softnpu
