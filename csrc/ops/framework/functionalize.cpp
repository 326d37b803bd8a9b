// Lets torch.compile trace an operator that writes its arguments and also has results.

#include <ATen/FunctionalTensorWrapper.h>
#include <ATen/core/LegacyTypeDispatch.h>

#include <algorithm>

#include "ops/framework/run.h"

namespace softnpu {
namespace {

namespace functional = at::functionalization::impl;

std::vector<at::Tensor> written_tensors(const c10::FunctionSchema& schema, const Stack& values) {
  std::vector<at::Tensor> written;
  for (std::size_t index = 0; index < values.size(); ++index) {
    if (!writes(schema.arguments()[index])) continue;
    for_each_tensor(values[index], [&](const at::Tensor& tensor) { written.push_back(tensor); });
  }
  return written;
}

}  // namespace

c10::FunctionSchema functional_twin_of(const c10::FunctionSchema& schema) {
  std::vector<c10::Argument> arguments;
  for (const c10::Argument& argument : schema.arguments())
    arguments.emplace_back(argument.name(), argument.type(), argument.real_type());
  // Another namespace may reuse a name of `npu`, so its twins keep it as a prefix.
  const std::string space = schema.name().substr(0, schema.name().find(':'));
  const std::string name = schema.name().substr(space.size() + 2);
  return {concat("softnpu::", space == "npu" ? "" : space + "_", name, "_on_copies"),
          schema.overload_name().empty() ? "" : "from_" + schema.overload_name(),
          std::move(arguments),
          {c10::Argument("", c10::ListType::ofTensors())}};
}

// Returns one list: the written copies, and then the new results.
void run_on_copies(const CustomOperator& op, const c10::OperatorHandle& /*handle*/, Stack& stack) {
  const c10::FunctionSchema& schema = op.binding.schema();
  Stack call = torch::jit::pop(stack, schema.arguments().size());
  for (std::size_t index = 0; index < call.size(); ++index) {
    if (writes(schema.arguments()[index]))
      call[index] = map_tensors(call[index], [](const at::Tensor& one) { return one.clone(); });
  }
  std::vector<at::Tensor> tensors = written_tensors(schema, call);
  operator_named(c10::toString(schema.operator_name())).callBoxed(call);
  for (const c10::IValue& value : call) {
    const auto is_this = [&](const at::Tensor& tensor) { return tensor.is_same(value.toTensor()); };
    if (std::ranges::none_of(tensors, is_this)) tensors.push_back(value.toTensor());
  }
  stack.emplace_back(std::move(tensors));
}

void run_functionalized(const CustomOperator& op, const c10::OperatorHandle& handle, Stack& stack) {
  const c10::FunctionSchema& schema = handle.schema();
  Stack call = torch::jit::pop(stack, schema.arguments().size());
  const std::vector<at::Tensor> written = written_tensors(schema, call);
  for (const at::Tensor& tensor : written) {
    TORCH_CHECK(functional::isFunctionalTensor(tensor), schema.name(),
                " writes to a tensor from outside the function that is being functionalized.");
  }
  const Results results = op.shapes({&op.binding, call});
  for (c10::IValue& value : call) {
    value = map_tensors(value, [](const at::Tensor& tensor) {
      if (!functional::isFunctionalTensor(tensor)) return tensor;
      functional::sync(tensor);
      return functional::from_functional_tensor(tensor);
    });
  }
  {
    const at::AutoDispatchSkipFunctionalize below;
    operator_named(c10::toString(functional_twin_of(schema).operator_name())).callBoxed(call);
  }
  const std::vector<at::Tensor> tensors = call[0].toTensorVector();
  auto next = tensors.begin();
  for (const at::Tensor& tensor : written) {
    functional::replace_(tensor, *next++);
    functional::commit_update(tensor);
    functional::sync(tensor);
  }
  if (op.traits.has_out_form) {
    // Its results are the tensors of `out`, which is the last argument.
    stack.insert(stack.end(), written.end() - std::ssize(results), written.end());
    return;
  }
  for (const auto& result : results) {
    // A result that is not new is one of the written tensors.
    const auto* written_one = std::get_if<c10::IValue>(&result);
    stack.push_back(written_one != nullptr ? *written_one
                                           : functional::to_functional_tensor(*next++));
  }
}

}  // namespace softnpu
