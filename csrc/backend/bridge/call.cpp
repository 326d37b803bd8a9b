// Every call takes the same steps: the chip's rules, then a plan of the results' shapes, then a
// task. Only a call that can have no plan waits for its stream, and takes the shapes from the
// kernel's results.

#include "backend/bridge/call.h"

#include "backend/bridge/bound_call.h"
#include "backend/bridge/dry_call.h"
#include "backend/bridge/planned_call.h"
#include "backend/bridge/signature.h"
#include "backend/bridge/synchronous_call.h"
#include "backend/dry_run.h"
#include "backend/format/indexed_rows.h"
#include "backend/format/relayout.h"
#include "backend/handles.h"
#include "backend/rules.h"
#include "backend/tensors.h"

namespace softnpu {
namespace {

// As on the chip, only scalars and index lists may come from the CPU.
int common_device(const Operator& op, Values arguments) {
  std::optional<c10::Device> common;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const c10::IValue& argument = arguments[index];
    for_each_tensor(argument, [&](const at::Tensor& tensor) {
      if (tensor.is_cpu() && !op.writes(index) &&
          (tensor.dim() == 0 || argument.isOptionalTensorList())) {
        return;
      }
      if (!common) common = tensor.device();
      if (tensor.device() == *common) return;
      throw Error(ErrorCode::kOperatorBadParameter,
                  "Expected all tensors to be on the same device, but found at least two devices, ",
                  *common, " and ", tensor.device(), "! (when checking argument ",
                  op.schema().arguments()[index].name(), " of ", op.name, ")");
    });
    if (!common && argument.isDevice()) common = argument.toDevice();
  }
  TORCH_CHECK(common && common->is_privateuseone(), op.name,
              " was given an npu generator or index, but its tensors are on the CPU.");
  return resolve_device(common);
}

// Nullopt leaves the call to the CPU kernel, which has the last word on what is valid.
std::optional<Plan> try_to_plan(const DeviceCall& call) {
  try {
    return make_plan(call.op, call.arguments);
  } catch (const std::exception&) {
    if (plan_errors_are_final(call.op) || !Runtime::get().scheduler().can_drain(call.stream)) throw;
    return std::nullopt;
  }
}

Stack run_without_plan(const DeviceCall& call) {
  if (const auto arguments = is_dry_run() && needs_data(call.op, call.arguments)
                                 ? with_masks_as_indices(call)
                                 : std::nullopt) {
    const DeviceCall indexed{call.op, *arguments, call.stream, call.task_name};
    if (const auto plan = try_to_plan(indexed)) return launch_planned(indexed, *plan);
  }
  return run_synchronously(call);
}

Stack run(const Operator& op, Values arguments) {
  const DeviceCall call{.op = op,
                        .arguments = arguments,
                        .stream = current_stream(common_device(op, arguments)),
                        .task_name = op.adjustment.task_name != nullptr
                                         ? op.adjustment.task_name(op, arguments)
                                         : op.name};
  const Signature signature(op, arguments);
  std::shared_ptr<const Plan> plan = signature.cached_plan();
  const bool passes_rules =
      (plan && plan->passes_rules) || check_call(op.name, op.schema(), arguments, &call.stream);
  if (!plan) {
    std::optional<Plan> made = needs_data(op, arguments) ? std::nullopt : try_to_plan(call);
    if (!made) return run_without_plan(call);
    made->passes_rules = passes_rules;
    plan = std::make_shared<const Plan>(*std::move(made));
    signature.cache_plan(plan);
  }
  try {
    return launch_planned(call, *plan);
  } catch (const ShapeMismatch&) {
    // The task ran at once, and showed that a Meta kernel disagrees with the CPU's.
    if (!op.written.empty()) throw;
    return run_synchronously(call);
  }
}

const at::Tensor* find_private_format(Values arguments) {
  const at::Tensor* found = nullptr;
  for_all_tensors(arguments, [&](const at::Tensor& tensor) {
    if (has_private_format(tensor)) found = &tensor;
  });
  return found;
}

Stack run_with_formats(const Operator& op, Values arguments, const at::Tensor& formatted) {
  common_device(op, arguments);
  check_call(op.name, op.schema(), arguments);
  if (op.adjustment.with_formats == nullptr) {
    require_aclop(op.name, formatted);
  } else if (auto results = op.adjustment.with_formats(op, arguments)) {
    return *std::move(results);
  }
  if (auto results = index_nz_rows(op.handle, arguments)) return *std::move(results);
  PlainViews views;
  Stack plain;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    plain.push_back(map_tensors(arguments[index], [&](const at::Tensor& tensor) {
      return op.writes(index) ? views.writes(tensor) : views.reads(tensor);
    }));
  }
  Stack results = run(op, plain);
  views.pack_written();
  for (std::size_t index = 0; index < results.size(); ++index) {
    if (const auto argument = op.returned[index]) results[index] = arguments[*argument];
  }
  return results;
}

// Stands in for the out= overload that a structured operator calls after its shape function.
void return_outs(const Operator& op, Stack& stack) {
  TORCH_INTERNAL_ASSERT(!op.outs.empty(), "A shape function called ", op.name);
  const auto inputs = arguments_on(stack, op.schema());
  stack.erase(stack.end() - std::ssize(inputs), stack.end() - std::ssize(op.outs));
}

}  // namespace

void call_on_device(const Operator& op, Stack& stack) {
  const std::span<c10::IValue> arguments = arguments_on(stack, op.schema());
  if (ShapesOnly::is_active()) return return_outs(op, stack);
  if (op.adjustment.prepare != nullptr) op.adjustment.prepare(op, arguments);
  const at::Tensor* formatted = find_private_format(arguments);
  Stack results =
      formatted != nullptr ? run_with_formats(op, arguments, *formatted) : run(op, arguments);
  torch::jit::drop(stack, arguments.size());
  for (c10::IValue& result : results) stack.push_back(std::move(result));
}

}  // namespace softnpu
