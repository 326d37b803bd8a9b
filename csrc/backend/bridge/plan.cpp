#include "backend/bridge/plan.h"

#include <ATen/EmptyTensor.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ThreadLocalState.h>
#include <c10/core/DefaultDtype.h>
#include <c10/util/strides.h>

#include <algorithm>
#include <future>

#include "backend/bridge/arithmetic_call.h"
#include "backend/bridge/host_call.h"
#include "backend/host_scope.h"
#include "backend/tensors.h"

namespace softnpu {
namespace {

using c10::DispatchKey;

Shapes shapes_of(const Stack& results) {
  Shapes shapes;
  for (const c10::IValue& result : results) {
    const bool defined = result.isTensor() && result.toTensor().defined();
    shapes.push_back(defined ? std::optional(Shape::like(result.toTensor())) : std::nullopt);
  }
  return shapes;
}

// The arguments of the functional overload.
Values without_outs(const Operator& op, Values arguments) {
  return arguments.first(arguments.size() - op.outs.size());
}

// PyTorch does not export a structured operator's shape function. It does export a kernel that
// runs it, allocates the results and calls the out= overload; ShapesOnly turns off the last two.
Shapes structured_shapes(const Operator& op, Values arguments) {
  const Values inputs = without_outs(op, arguments);
  Stack stack(inputs.begin(), inputs.end());
  const HostScope without_modes;
  const ShapesOnly shapes_only;
  op.functional_form.value_or(op.handle).callBoxedForDispatchKey(
      DispatchKey::CompositeExplicitAutogradNonFunctional, stack);
  return shapes_of(stack);
}

// That of a thread with no autograd, autocast, functorch or Python modes, any of which would see
// the operators that a Meta kernel calls.
const at::ThreadLocalState& state_without_modes() {
  static const auto& state = *std::async(std::launch::async, [] {
                                const c10::AutoGradMode no_grad(false);
                                return new at::ThreadLocalState;
                              }).get();
  return state;
}

c10::IValue to_meta(const c10::IValue& argument, bool is_out) {
  if (argument.isDevice()) return c10::Device(c10::kMeta);
  if (argument.isGenerator()) return {};
  return map_tensors(argument, [&](const at::Tensor& tensor) -> at::Tensor {
    if (is_out) return at::detail::empty_meta({0}, tensor.scalar_type());
    if (tensor.is_cpu() && tensor.dim() == 0) return tensor;
    return at::detail::empty_strided_meta(tensor.sizes(), tensor.strides(), tensor.scalar_type());
  });
}

std::optional<Shapes> meta_shapes(const Operator& op, Values arguments) {
  const c10::OperatorHandle handle = op.functional_form.value_or(op.handle);
  const auto& parameters = handle.schema().arguments();
  Stack stack;
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    stack.push_back(to_meta(arguments[index], parameters[index].is_out()));
  }
  const at::ThreadLocalStateGuard without_modes(state_without_modes());
  try {
    handle.redispatchBoxed(c10::DispatchKeySet(DispatchKey::Meta), &stack);
  } catch (const c10::NotImplementedError&) {
    return std::nullopt;
  }
  return shapes_of(stack);
}

bool only_works_in_place(const Operator& op) {
  return op.outs.empty() && std::ranges::all_of(op.returned, [](const auto& argument) {
           return argument.has_value();
         });
}

std::optional<Shapes> find_shapes(const Operator& op, Values arguments) {
  if (op.shape_function != nullptr) return (*op.shape_function)(arguments);
  if (op.structured) return structured_shapes(op, arguments);
  return only_works_in_place(op) ? Shapes() : meta_shapes(op, arguments);
}

// These come before an output is resized, which would hide an overlap or change an input.
void check_outs(const Operator& op, Values arguments, const Shapes& shapes) {
  // The task would report what such a kernel rejects as a fault in the data.
  const bool needs_exact_outs = op.checks_data && !op.pointwise;
  for (std::size_t index = 0; index < op.outs.size() && index < shapes.size(); ++index) {
    const std::optional<Shape>& shape = shapes[index];
    if (!shape) continue;
    const at::Tensor& out = arguments[op.outs[index]].toTensor();
    at::assert_no_internal_overlap(out);
    TORCH_CHECK(!needs_exact_outs || out.scalar_type() == shape->dtype,
                "Expected out tensor to have dtype ", shape->dtype, ", but got ",
                out.scalar_type());
    for_all_tensors(without_outs(op, arguments), [&](const at::Tensor& input) {
      TORCH_CHECK(!input.is_same(out) || out.sizes().equals(shape->sizes), "output with shape ",
                  out.sizes(), " is also an input, and doesn't match the result's shape ",
                  at::IntArrayRef(shape->sizes));
      if (needs_exact_outs) at::assert_no_partial_overlap(out, input);
    });
  }
}

// What TensorIterator asks of its outputs.
void check_pointwise_outputs(const Operator& op, Values arguments, const Shapes& shapes) {
  for (std::size_t index = 0; index < op.written.size(); ++index) {
    const at::Tensor& out = arguments[op.written[index]].toTensor();
    at::assert_no_internal_overlap(out);
    for_all_tensors(arguments,
                    [&](const at::Tensor& input) { at::assert_no_partial_overlap(out, input); });
    if (index >= shapes.size()) continue;
    const at::ScalarType dtype = shapes[index].value().dtype;
    TORCH_CHECK(at::canCast(dtype, out.scalar_type()), "result type ", dtype,
                " can't be cast to the desired output type ", out.scalar_type());
  }
}

// No shape function knows which dtypes a kernel was compiled for. A pointwise kernel says so even
// when it is given no elements to compute.
void check_pointwise_dtypes(const Operator& op, Values arguments) {
  if (op.generator) return;
  Stack stack;
  for (const c10::IValue& argument : arguments) {
    stack.push_back(map_tensors(argument, [](const at::Tensor& tensor) -> at::Tensor {
      if (tensor.is_cpu()) return tensor;
      return at::detail::empty_cpu({0}, tensor.scalar_type());
    }));
  }
  const HostScope scope;
  try {
    run_on_host(op, stack);
  } catch (const c10::NotImplementedError&) {
    throw;
  } catch (const std::exception&) {
    // Any other complaint may be about the empty tensors; the real call will tell.
    return;
  }
}

bool is_integral(at::ScalarType dtype) {
  return at::isIntegralType(dtype, /*includeBool=*/true);
}

// That happens where all tensors hold integers, and the result or a Python number does not.
bool promotes_to_default_dtype(const Operator& op, Values arguments, const Shapes& shapes) {
  const bool searches =
      op.name == "aten::bucketize" || op.name == "aten::searchsorted" || op.name == "aten::isin";
  if ((!op.pointwise && !searches) || only_works_in_place(op)) return false;
  bool has_float = !is_integral(shapes.front().value().dtype);
  for (const c10::IValue& argument : without_outs(op, arguments)) {
    has_float |= argument.isDouble() || argument.isComplexDouble();
    if (!argument.isTensor() || !argument.toTensor().defined()) continue;
    const at::Tensor& tensor = argument.toTensor();
    if (is_integral(tensor.scalar_type())) continue;
    if (!tensor.unsafeGetTensorImpl()->is_wrapped_number()) return false;
    has_float = true;
  }
  // Other pointwise operators take a float beside integers without promoting, as nan_to_num does.
  const at::ScalarType result = shapes.front().value().dtype;
  return has_float && (searches || result == at::kBool || !is_integral(result));
}

// An out= overload that is written by hand may restride a tensor that is not contiguous, and a
// loss's may go wrong unless it has room for every element's share.
bool can_use_out_form(const Operator& op, const Shapes& shapes) {
  return op.out_form != nullptr && std::ranges::all_of(shapes, [&](const auto& shape) {
           return shape &&
                  (op.structured || (!shape->sizes.empty() &&
                                     shape->strides == c10::contiguous_strides(shape->sizes)));
         });
}

int count_masks(const c10::IValue& indices) {
  int masks = 0;
  for_each_tensor(indices, [&](const at::Tensor& index) {
    masks += index.scalar_type() == at::kBool || index.scalar_type() == at::kByte ? 1 : 0;
  });
  return masks;
}

// The chip turns a mask into indices on the host, except that it sends `x[mask] = number` to
// masked_fill_. Source: Ascend/op-plugin, op_plugin/ops/opapi/IndexPutKernelNpuOpApi.cpp.
bool index_put_needs_data(Values arguments) {
  const c10::IValue& indices = arguments[1];
  if (count_masks(indices) == 0) return false;
  int count = 0;
  for_each_tensor(indices, [&](const at::Tensor& /*index*/) { ++count; });
  const bool accumulate = arguments[3].toBool();
  return count > 1 || arguments[2].toTensor().numel() != 1 || accumulate;
}

// The arguments have the dtypes in which the CPU kernel will get them.
std::optional<Plan> plan_cpu_call(const Operator& op, Values arguments) {
  std::optional<Shapes> shapes = find_shapes(op, arguments);
  if (!shapes) return std::nullopt;
  check_outs(op, arguments, *shapes);
  if (op.pointwise) {
    check_pointwise_outputs(op, arguments, *shapes);
    check_pointwise_dtypes(op, arguments);
  }
  Plan plan;
  plan.uses_out_form = can_use_out_form(op, *shapes);
  if (promotes_to_default_dtype(op, arguments, *shapes)) {
    plan.promote_integers_to = c10::get_default_dtype_as_scalartype();
  }
  if (!only_works_in_place(op)) plan.results = *std::move(shapes);
  return plan;
}

}  // namespace

bool needs_data(const Operator& op, Values arguments) {
  if (op.name == "aten::_index_put_impl_") return index_put_needs_data(arguments);
  if (!op.may_need_data) return false;
  if (op.name == "aten::index") return count_masks(arguments[1]) > 0;
  if (op.name == "aten::repeat_interleave") {
    return arguments[op.argument_index("output_size")].isNone();
  }
  return op.shape_function == nullptr;
}

std::optional<Plan> make_plan(const Operator& op, Values arguments) {
  CallConversions conversions(op, arguments);
  if (conversions.empty()) {
    std::optional<Plan> plan = plan_cpu_call(op, arguments);
    if (plan) plan->arithmetic = plain_arithmetic(op, arguments);
    return plan;
  }
  std::optional<Plan> plan = plan_cpu_call(op, conversions.stand_ins(arguments));
  if (!plan) return std::nullopt;
  conversions.apply_to(plan->results);
  if (conversions.changes_results()) plan->uses_out_form = false;
  plan->conversions = std::move(conversions);
  return plan;
}

bool plan_errors_are_final(const Operator& op) {
  return op.structured && op.shape_function == nullptr && op.outs.empty();
}

}  // namespace softnpu
