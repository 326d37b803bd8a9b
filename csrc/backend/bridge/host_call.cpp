#include "backend/bridge/host_call.h"

#include <ATen/native/Resize.h>

#include "backend/checking.h"
#include "backend/launch.h"

namespace softnpu {
namespace {

// Some kernels, the losses among them, grow an output to use it as scratch space and shrink it
// again. That moves the alias off the device's memory, so the result has to be brought back.
class OutputHome {
 public:
  explicit OutputHome(const at::Tensor& alias)
      : alias_(&alias), memory_(alias.storage().mutable_data()), bytes_(alias.storage().nbytes()) {}

  void bring_back() const {
    const c10::Storage& storage = alias_->storage();
    if (storage.data_ptr().get_context() == nullptr) return;
    const c10::Storage scratch(c10::Storage::use_byte_size_t(), storage.nbytes(),
                               storage.set_data_ptr({memory_, c10::kCPU}));
    storage.set_nbytes(bytes_);
    alias_->copy_(host_view(scratch, *alias_));
  }

 private:
  const at::Tensor* alias_;
  void* memory_;
  std::size_t bytes_;
};

}  // namespace

Stack HostCall::operator()() const {
  c10::SmallVector<OutputHome, 4> homes;
  for (const std::size_t index : op->written) {
    if (!op->schema().arguments()[index].is_out()) continue;
    for_each_tensor(arguments[index], [&](const at::Tensor& alias) { homes.emplace_back(alias); });
  }
  Stack stack = arguments;
  if (draw) stack[op->generator.value()] = draw->cpu_generator();
  run_on_host(*op, stack);
  for (const OutputHome& home : homes) home.bring_back();
  if (is_checking()) narrow_indexed(*op, arguments);
  return stack;
}

void run_cpu_kernel(const Operator& op, Stack& stack) {
  op.handle.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
}

void run_converted(const Operator& op, Stack& stack, at::ScalarType narrow, at::ScalarType wide) {
  const auto converter = [](at::ScalarType from, at::ScalarType to) {
    return [=](const at::Tensor& tensor) {
      return tensor.scalar_type() == from ? tensor.to(to) : tensor;
    };
  };
  const Stack originals = stack;
  for (c10::IValue& argument : stack) argument = map_tensors(argument, converter(narrow, wide));
  const Stack converted = stack;
  run_cpu_kernel(op, stack);

  for (const std::size_t index : op.written) {
    for_each_tensor_pair(originals[index], converted[index],
                         [](const at::Tensor& original, const at::Tensor& copy) {
                           if (original.is_same(copy)) return;
                           at::native::resize_output(original, copy.sizes());
                           original.copy_(copy);
                         });
  }
  for (std::size_t index = 0; index < stack.size(); ++index) {
    const auto argument = op.returned[index];
    stack[index] =
        argument ? originals[*argument] : map_tensors(stack[index], converter(wide, narrow));
  }
}

std::optional<at::ScalarType> narrow_float_in(Values values) {
  std::optional<at::ScalarType> found;
  for_all_tensors(values, [&](const at::Tensor& tensor) {
    const at::ScalarType dtype = tensor.scalar_type();
    if (!found && (dtype == at::kHalf || dtype == at::kBFloat16)) found = dtype;
  });
  return found;
}

void run_widened(const Operator& op, Stack& stack) {
  const auto narrow = narrow_float_in(stack);
  if (!narrow) return run_cpu_kernel(op, stack);
  run_converted(op, stack, *narrow, at::kFloat);
}

void run_on_host(const Operator& op, Stack& stack) {
  if (op.adjustment.kernel != nullptr) return op.adjustment.kernel(op, stack);
  if (!narrow_float_in(stack)) return run_cpu_kernel(op, stack);
  Stack arguments = stack;
  try {
    run_cpu_kernel(op, stack);
  } catch (const c10::NotImplementedError&) {
    stack = std::move(arguments);
    run_widened(op, stack);
  }
}

}  // namespace softnpu
