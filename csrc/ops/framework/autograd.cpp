// One autograd node serves every custom operator that has a backward.

#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>

#include "ops/framework/run.h"

namespace softnpu {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// Differentiated::forward has this many parameters before its tensors.
constexpr std::size_t kOtherParameters = 3;

bool passes(const Backward& backward, Saved::Kind kind, std::size_t result) {
  return std::ranges::any_of(backward.passes, [&](const auto& entry) {
    return entry.second.kind == kind && entry.second.result == result;
  });
}

// Tracing swaps the tensors for fake ones, and bakes any other result into the graph.
bool is_tracing() {
  using c10::impl::TorchDispatchModeKey;
  return c10::impl::TorchDispatchModeTLS::get_mode(TorchDispatchModeKey::PROXY) ||
         c10::impl::TorchDispatchModeTLS::get_mode(TorchDispatchModeKey::FUNCTIONAL);
}

void run_below_autograd(const c10::OperatorHandle& handle, Stack& stack) {
  const at::AutoDispatchBelowADInplaceOrView below;
  handle.callBoxed(stack);
}

// Values with their tensors taken out, since autograd must hold the tensors itself.
class Skeleton {
 public:
  void add(const c10::IValue& value, variable_list& tensors) {
    const std::size_t before = tensors.size();
    for_each_tensor(value, [&](const at::Tensor& tensor) { tensors.push_back(tensor); });
    const std::size_t count = tensors.size() - before;
    entries_.push_back({count > 0 ? c10::IValue() : value, count, value.isList()});
  }

  std::size_t tensors_in(std::size_t index) const { return entries_[index].tensors; }

  // Puts tensors back in their places, and advances `next` past those that it took.
  Stack filled(variable_list::const_iterator& next) const {
    Stack values;
    for (const auto& [value, count, is_list] : entries_) {
      const auto first = std::exchange(next, next + static_cast<std::ptrdiff_t>(count));
      values.push_back(count == 0 ? value
                       : is_list  ? c10::IValue(variable_list(first, next))
                                  : c10::IValue(*first));
    }
    return values;
  }

 private:
  struct Entry {
    c10::IValue value;
    std::size_t tensors;
    bool is_list;
  };

  std::vector<Entry> entries_;
};

struct SavedCall final : torch::CustomClassHolder {
  const CustomOperator* op = nullptr;
  Skeleton arguments;
  Skeleton kept_results;  // A result that the backward does not take is None here.
  Skeleton results;
  std::vector<bool> requires_grad;  // For each argument.
};

// The arguments of the backward operator.
Stack backward_stack(const SavedCall& call, const c10::FunctionSchema& callee,
                     const Stack& arguments, const Stack& results, const Stack& gradients) {
  const Binding& binding = call.op->binding;
  Stack stack;
  for (const c10::Argument& parameter : callee.arguments()) {
    const auto position = binding.position_named(parameter.name());
    stack.push_back(position ? arguments[*position]
                             : parameter.default_value().value_or(c10::IValue()));
  }
  for (const auto& [name, saved] : call.op->traits.backward.passes) {
    c10::IValue& value = stack[callee.argumentIndexWithName(name).value()];
    switch (saved.kind) {
      case Saved::Kind::kGradient:
        value = gradients[saved.result];
        break;
      case Saved::Kind::kResult:
        value = results[saved.result];
        break;
      case Saved::Kind::kArgument:
        value = arguments[binding.position_named(saved.argument).value()];
        break;
      case Saved::Kind::kRequiresGrad:
        value = call.requires_grad[binding.position_named(saved.argument).value()];
    }
  }
  return stack;
}

struct Differentiated : torch::autograd::Function<Differentiated> {
  static variable_list forward(AutogradContext* context, const CustomOperator* op,
                               const c10::OperatorHandle* handle, Stack* stack,
                               at::TensorList /*inputs*/) {
    const Backward& backward = op->traits.backward;
    auto call = c10::make_intrusive<SavedCall>();
    call->op = op;
    variable_list saved;
    for (const c10::IValue& value : *stack) {
      call->arguments.add(value, saved);
      bool tracked = false;
      for_each_tensor(value, [&](const at::Tensor& tensor) { tracked |= tensor.requires_grad(); });
      call->requires_grad.push_back(tracked);
    }
    run_below_autograd(*handle, *stack);

    variable_list outputs;
    variable_list constants;
    std::size_t differentiable = 0;
    for (std::size_t index = 0; index < stack->size(); ++index) {
      const c10::IValue& value = (*stack)[index];
      call->results.add(value, outputs);
      call->kept_results.add(passes(backward, Saved::Kind::kResult, index) ? value : c10::IValue(),
                             saved);
      if (passes(backward, Saved::Kind::kGradient, index)) {
        differentiable += call->results.tensors_in(index);
      } else {
        for_each_tensor(value, [&](const at::Tensor& tensor) { constants.push_back(tensor); });
      }
    }
    context->save_for_backward(saved);
    context->mark_non_differentiable(constants);
    // Zeros are only needed where one result can have a gradient while another has none.
    context->set_materialize_grads(differentiable > 1);
    context->saved_data["call"] = c10::IValue::make_capsule(std::move(call));
    return outputs;
  }

  static variable_list backward(AutogradContext* context, const variable_list& incoming) {
    const auto held = context->saved_data.at("call").toCapsule();
    const auto& call = static_cast<const SavedCall&>(*held);
    const Binding& binding = call.op->binding;
    const Backward& backward = call.op->traits.backward;
    const variable_list saved = context->get_saved_variables();
    auto next = saved.begin();
    const Stack arguments = call.arguments.filled(next);
    const Stack results = call.kept_results.filled(next);
    next = incoming.begin();
    const Stack gradients = call.results.filled(next);

    Stack found(arguments.size());
    if (std::ranges::any_of(incoming, &at::Tensor::defined)) {
      for (const std::string_view name : backward.unsupported) {
        if (is_given(arguments[binding.position_named(name).value()]))
          throw_not_implemented(binding.operation(), concat("the backward with ", name));
      }
      const c10::OperatorHandle callee = operator_named(backward.calls);
      Stack stack = backward_stack(call, callee.schema(), arguments, results, gradients);
      callee.callBoxed(stack);
      for (std::size_t index = 0; index < stack.size(); ++index) {
        const auto position = binding.position_named(backward.gives[index]);
        if (position && call.requires_grad[*position]) found[*position] = stack[index];
      }
    }
    variable_list outgoing(kOtherParameters);
    for (std::size_t index = 0; index < found.size(); ++index) {
      const std::size_t end = outgoing.size() + call.arguments.tensors_in(index);
      for_each_tensor(found[index], [&](const at::Tensor& tensor) { outgoing.push_back(tensor); });
      outgoing.resize(end);
    }
    return outgoing;
  }
};

}  // namespace

void check_backward(const CustomOperator& op) {
  const Backward& backward = op.traits.backward;
  const c10::FunctionSchema& callee = operator_named(backward.calls).schema();
  const auto expect_argument = [&](std::string_view name) {
    TORCH_CHECK(name.empty() || op.binding.position_named(name), "the backward names ", name,
                ", which is not an argument");
  };
  for (const auto& [name, saved] : backward.passes) {
    TORCH_CHECK(callee.argumentIndexWithName(name), backward.calls, " has no parameter ", name);
    TORCH_CHECK(saved.result < op.binding.schema().returns().size(), "there is no result ",
                saved.result, " for ", name);
    expect_argument(saved.argument);
  }
  for (const c10::Argument& parameter : callee.arguments()) {
    const auto passed = [&](const auto& entry) { return entry.first == parameter.name(); };
    TORCH_CHECK(parameter.default_value() || op.binding.position_named(parameter.name()) ||
                    std::ranges::any_of(backward.passes, passed),
                "the backward passes nothing for ", parameter.name());
  }
  TORCH_CHECK(backward.gives.size() == callee.returns().size(), backward.calls, " has ",
              callee.returns().size(), " results");
  std::ranges::for_each(backward.gives, expect_argument);
  std::ranges::for_each(backward.unsupported, expect_argument);
}

void run_with_autograd(const CustomOperator& op, const c10::OperatorHandle& handle, Stack& stack) {
  const std::span<c10::IValue> arguments = arguments_on(stack, handle.schema());
  if (is_tracing()) {
    if (const auto results = op.when_traced({&op.binding, {arguments.begin(), arguments.end()}})) {
      torch::jit::drop(stack, arguments.size());
      stack.insert(stack.end(), results->begin(), results->end());
      return;
    }
  }
  variable_list inputs;
  bool tracked = false;
  for_all_tensors(arguments, [&](const at::Tensor& tensor) {
    inputs.push_back(tensor);
    tracked |= tensor.requires_grad() && at::GradMode::is_enabled();
    TORCH_CHECK_NOT_IMPLEMENTED(!tensor._fw_grad(0).defined(), op.binding.operation(),
                                " has no forward-mode derivative.");
  });
  if (!tracked) return run_below_autograd(handle, stack);

  Stack call = torch::jit::pop(stack, arguments.size());
  const variable_list outputs = Differentiated::apply(&op, &handle, &call, at::TensorList(inputs));
  auto output = outputs.begin();
  for (const c10::IValue& value : call)
    stack.push_back(map_tensors(value, [&](const at::Tensor& /*plain*/) { return *output++; }));
}

}  // namespace softnpu
