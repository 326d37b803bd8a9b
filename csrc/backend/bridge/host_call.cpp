#include "backend/bridge/host_call.h"

#include <ATen/native/Resize.h>
#include <ATen/ops/empty_like.h>

#include "backend/host_scope.h"

namespace softnpu {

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
  const auto blank = [&](const at::Tensor& out) {
    return out.scalar_type() == narrow ? at::empty_like(out, wide) : out;
  };
  for (std::size_t index = 0; index < stack.size(); ++index) {
    stack[index] = op.schema().arguments()[index].is_out()
                       ? map_tensors(stack[index], blank)
                       : map_tensors(stack[index], converter(narrow, wide));
  }
  const Stack converted = stack;
  run_cpu_kernel(op, stack);
  write_back(op, originals, converted, stack);
  for (std::size_t index = 0; index < stack.size(); ++index) {
    if (!op.returned[index]) stack[index] = map_tensors(stack[index], converter(wide, narrow));
  }
}

void write_back(const Operator& op, Values originals, Values converted, Stack& results) {
  for (const std::size_t index : op.written) {
    for_each_tensor_pair(originals[index], converted[index],
                         [](const at::Tensor& original, const at::Tensor& copy) {
                           if (original.is_same(copy)) return;
                           at::native::resize_output(original, copy.sizes());
                           original.copy_(copy);
                         });
  }
  for (std::size_t index = 0; index < results.size(); ++index) {
    if (const auto argument = op.returned[index]) results[index] = originals[*argument];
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

void run_product(const Operator& op, Stack& stack) {
  std::optional<at::ScalarType> dtype;
  bool matching = true;
  for_all_tensors(stack, [&](const at::Tensor& tensor) {
    if (!tensor.is_floating_point()) return;
    matching &= tensor.scalar_type() == dtype.value_or(tensor.scalar_type());
    dtype = tensor.scalar_type();
  });
  // Widening would hide a mismatch of dtypes, which PyTorch refuses.
  const bool widens =
      matching && (dtype == at::kHalf || dtype == at::kBFloat16 || dtype == at::kFloat);
  const at::ScalarType wide = float32_products_are_exact() ? at::kFloat : at::kDouble;
  if (!widens || dtype == wide) return run_cpu_kernel(op, stack);
  run_converted(op, stack, *dtype, wide);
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
