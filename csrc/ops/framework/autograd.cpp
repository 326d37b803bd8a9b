// One autograd node serves every custom operator that has a backward.

#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>

#include "ops/framework/run.h"

namespace softnpu {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

bool lists(const std::vector<std::size_t>& positions, std::size_t position) {
  return std::find(positions.begin(), positions.end(), position) != positions.end();
}

bool is_tensor(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined();
}

void run_below_autograd(const c10::OperatorHandle& handle, Stack& stack) {
  const at::AutoDispatchBelowADInplaceOrView below;
  handle.callBoxed(stack);
}

// A call with its tensors taken out, since autograd must hold those itself.
struct SavedCall final : torch::CustomClassHolder {
  const CustomOperator* op = nullptr;
  Stack values;                      // The arguments, then the results.
  std::vector<std::size_t> tensors;  // Where the saved tensors go in `values`.
  std::vector<std::size_t> outputs;  // Which result each of the node's outputs is.
};

struct Differentiated : torch::autograd::Function<Differentiated> {
  static variable_list forward(AutogradContext* context, const CustomOperator* op,
                               const c10::OperatorHandle* handle, Stack* stack,
                               at::TensorList /*inputs*/) {
    const Backward& backward = op->definition.backward;
    auto call = c10::make_intrusive<SavedCall>();
    call->op = op;
    variable_list saved;
    const auto save = [&](const c10::IValue& value, bool needed) {
      if (is_tensor(value) && needed) {
        call->tensors.push_back(call->values.size());
        saved.push_back(value.toTensor());
      }
      call->values.push_back(value.isTensor() ? c10::IValue() : value);
    };
    for (const c10::IValue& argument : *stack) save(argument, /*needed=*/true);
    run_below_autograd(*handle, *stack);

    variable_list outputs;
    variable_list constants;
    for (std::size_t index = 0; index < stack->size(); ++index) {
      const c10::IValue& result = (*stack)[index];
      save(result, lists(backward.keeps, index));
      if (!is_tensor(result)) continue;
      call->outputs.push_back(index);
      outputs.push_back(result.toTensor());
      if (!lists(backward.through, index)) constants.push_back(result.toTensor());
    }
    context->save_for_backward(saved);
    context->mark_non_differentiable(constants);
    context->set_materialize_grads(false);
    context->saved_data["call"] = c10::IValue::make_capsule(std::move(call));
    return outputs;
  }

  static variable_list backward(AutogradContext* context, const variable_list& incoming) {
    const auto held = context->saved_data.at("call").toCapsule();
    const auto& call = static_cast<const SavedCall&>(*held);
    const variable_list saved = context->get_saved_variables();
    Stack values = call.values;
    for (std::size_t index = 0; index < saved.size(); ++index)
      values[call.tensors[index]] = saved[index];
    const std::size_t inputs = call.op->parameters.schema.arguments().size();
    const Stack results = torch::jit::pop(values, values.size() - inputs);
    const Arguments arguments(call.op->parameters, std::move(values));

    Outputs gradients(results.size());
    for (std::size_t index = 0; index < incoming.size(); ++index) {
      gradients[call.outputs[index]] = incoming[index];
    }
    const bool any = std::any_of(incoming.begin(), incoming.end(),
                                 [](const at::Tensor& gradient) { return gradient.defined(); });
    const Gradients found =
        any ? call.op->definition.backward.function(arguments, results, gradients) : Gradients{};

    variable_list outgoing(3);  // For forward's arguments that are not tensors.
    for (const c10::IValue& value : arguments.values) {
      if (!is_tensor(value)) continue;
      const auto gradient = std::find_if(found.begin(), found.end(), [&](const auto& entry) {
        return &arguments[entry.first] == &value;
      });
      outgoing.push_back(gradient != found.end() ? gradient->second : at::Tensor());
    }
    return outgoing;
  }
};

}  // namespace

void run_with_autograd(const CustomOperator& op, const c10::OperatorHandle& handle, Stack& stack) {
  variable_list inputs;
  bool tracked = false;
  for (const c10::IValue& value : arguments_on(stack, handle.schema())) {
    if (!is_tensor(value)) continue;
    inputs.push_back(value.toTensor());
    tracked |= inputs.back().requires_grad() && at::GradMode::is_enabled();
    TORCH_CHECK_NOT_IMPLEMENTED(!inputs.back()._fw_grad(0).defined(), op.parameters.operation,
                                " has no forward-mode derivative.");
  }
  if (!tracked) return run_below_autograd(handle, stack);

  Stack call = torch::jit::pop(stack, handle.schema().arguments().size());
  const variable_list outputs = Differentiated::apply(&op, &handle, &call, at::TensorList(inputs));
  auto output = outputs.begin();
  for (const c10::IValue& result : call)
    stack.push_back(is_tensor(result) ? c10::IValue(*output++) : result);
}

}  // namespace softnpu
