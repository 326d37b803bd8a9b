// Nested tensors in the strided layout. torch.nn.TransformerEncoder makes one in eval mode when it
// is given a padding mask. Their sizes depend on data and live on the host, so each operator on
// them synchronises, and runs on CPU copies.

#include <ATen/NestedTensorImpl.h>
#include <torch/library.h>

#include "backend/bridge/values.h"

namespace softnpu {
namespace {

at::Tensor buffer_of(const at::Tensor& nested) {
  return at::native::get_nested_tensor_impl(nested)->get_unsafe_storage_as_tensor();
}

// A nested tensor with the structure of `like`.
at::Tensor nested_over(const at::Tensor& buffer, const at::Tensor& like) {
  const auto* structure = at::native::get_nested_tensor_impl(like);
  return at::detail::make_tensor<at::native::NestedTensorImpl>(
      buffer, structure->get_nested_sizes(), structure->get_nested_strides(),
      structure->get_storage_offsets());
}

at::Tensor copy_to(c10::Device device, const at::Tensor& tensor) {
  return tensor.is_nested() ? nested_over(buffer_of(tensor).to(device), tensor) : tensor.to(device);
}

void run_on_cpu_copies(const c10::OperatorHandle& handle, Stack* stack) {
  const auto& parameters = handle.schema().arguments();
  const Stack arguments = torch::jit::pop(*stack, parameters.size());
  const c10::AliasInfo* self = parameters.front().alias_info();
  // A view of a copy would not share the device's memory.
  TORCH_CHECK_NOT_IMPLEMENTED(self == nullptr ? !handle.schema().is_mutable() : self->isWrite(),
                              "The operator '", handle.operator_name(),
                              "' is not supported for nested tensors on the NPU.");
  const c10::impl::ExcludeDispatchKeyGuard below_autograd(
      c10::autograd_dispatch_keyset_with_ADInplaceOrView);

  std::optional<c10::Device> device;
  Stack copies;
  for (const c10::IValue& argument : arguments) {
    for_each_tensor(argument, [&](const at::Tensor& tensor) {
      if (!device && !tensor.is_cpu()) device = tensor.device();
    });
    if (argument.isDevice()) {
      // An operator that is told its result's device, such as Tensor.to.
      device = argument.toDevice();
      copies.emplace_back(c10::Device(c10::kCPU));
    } else {
      copies.push_back(map_tensors(
          argument, [](const at::Tensor& tensor) { return copy_to(c10::kCPU, tensor); }));
    }
  }
  handle.callBoxed(copies);

  if (self != nullptr) {
    buffer_of(arguments.front().toTensor()).copy_(buffer_of(copies.front().toTensor()));
    return stack->push_back(arguments.front());
  }
  for (const c10::IValue& result : copies) {
    stack->push_back(map_tensors(
        result, [&](const at::Tensor& tensor) { return copy_to(device.value(), tensor); }));
  }
}

torch::CppFunction on_cpu_copies() {
  return torch::CppFunction::makeFromBoxedFunction<&run_on_cpu_copies>();
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("_nested_tensor_from_mask", on_cpu_copies());
}

// These have a composite kernel, which the dispatcher prefers to a fallback, and which fails on
// nested tensors.
TORCH_LIBRARY_IMPL(aten, NestedTensorPrivateUse1, library) {
  library.impl("linear", on_cpu_copies());
  library.impl("matmul", on_cpu_copies());
}

TORCH_LIBRARY_IMPL(_, NestedTensorPrivateUse1, library) {
  library.fallback(on_cpu_copies());
}

}  // namespace softnpu
