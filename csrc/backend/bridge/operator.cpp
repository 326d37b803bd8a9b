#include "backend/bridge/operator.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <unordered_map>

namespace softnpu {
namespace {

using c10::DispatchKey;

std::unordered_map<std::string, Adjustment>& adjustments() {
  static std::unordered_map<std::string, Adjustment> table;
  return table;
}

std::vector<c10::OperatorHandle> overloads_of(const std::string& name) {
  static const auto all_names = c10::Dispatcher::singleton().getAllOpNames();
  std::vector<c10::OperatorHandle> overloads;
  for (const c10::OperatorName& candidate : all_names) {
    if (candidate.name != name) continue;
    if (auto handle = c10::Dispatcher::singleton().findSchema(candidate)) {
      overloads.push_back(*handle);
    }
  }
  return overloads;
}

bool is_written(const c10::FunctionSchema& schema, const c10::Argument& argument) {
  if (argument.alias_info() != nullptr) return argument.alias_info()->isWrite();
  // These two update their running statistics without saying so.
  return argument.name().starts_with("running_") &&
         (schema.name() == "aten::native_batch_norm" ||
          schema.name() == "aten::batch_norm_update_stats");
}

std::optional<std::size_t> argument_returned_as(const c10::FunctionSchema& schema,
                                                const c10::Argument& result) {
  if (result.alias_info() == nullptr) return std::nullopt;
  for (std::size_t index = 0; index < schema.arguments().size(); ++index) {
    const c10::AliasInfo* alias = schema.arguments()[index].alias_info();
    if (alias != nullptr && alias->beforeSets() == result.alias_info()->beforeSets()) return index;
  }
  return std::nullopt;
}

bool is_out_form(const c10::FunctionSchema& candidate, const c10::FunctionSchema& functional) {
  const auto& inputs = functional.arguments();
  const auto& all = candidate.arguments();
  const auto same = [](const c10::Argument& left, const c10::Argument& right) {
    return left.name() == right.name() && *left.type() == *right.type();
  };
  return !functional.returns().empty() &&
         all.size() == inputs.size() + functional.returns().size() &&
         std::equal(inputs.begin(), inputs.end(), all.begin(), same) &&
         std::all_of(all.begin() + std::ssize(inputs), all.end(),
                     [](const c10::Argument& argument) { return argument.is_out(); });
}

bool may_need_data(const c10::OperatorHandle& handle) {
  const auto is_tensor = [](const c10::Argument& result) {
    return result.type()->kind() == c10::TypeKind::TensorType;
  };
  return handle.hasTag(at::Tag::dynamic_output_shape) ||
         handle.hasTag(at::Tag::data_dependent_output) ||
         !std::ranges::all_of(handle.schema().returns(), is_tensor);
}

// The chip finds bad data only while it runs the kernel, and so reports it at a later synchronise.
bool checks_data(std::string_view name) {
  // clang-format off
  static constexpr auto kPrefixes = std::to_array<std::string_view>({
      // Indices and class labels out of range.
      "index", "_index_put_impl", "gather", "scatter", "take", "put_", "masked_scatter",
      "embedding", "_embedding_bag", "max_unpool", "repeat_interleave", "nll_loss",
      "multi_margin_loss", "multilabel_margin_loss",
      // Integer division by zero.
      "div", "floor_divide", "fmod", "remainder",
      // Probabilities and rates out of range.
      "bernoulli_.Tensor", "binary_cross_entropy", "multinomial", "poisson",
      // Assertions.
      "_assert_async", "_functional_assert_async",
  });
  // clang-format on
  name.remove_prefix(std::string_view("aten::").size());
  return std::ranges::any_of(kPrefixes,
                             [&](std::string_view prefix) { return name.starts_with(prefix); });
}

bool is_scalar(const c10::Argument& argument) {
  c10::TypePtr type = argument.type();
  if (const auto optional = type->cast<c10::OptionalType>()) type = optional->getElementType();
  return type->kind() == c10::TypeKind::NumberType || type->kind() == c10::TypeKind::FloatType;
}

// A structured operator's functional and in-place overloads have this kernel, which runs the shape
// function and then calls the out= overload. So do a few operators that are made of others; those
// have no CPU kernel, or a shape function of ours.
bool is_structured(const c10::OperatorHandle& handle) {
  return handle.hasKernelForDispatchKey(DispatchKey::CPU) &&
         handle.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional);
}

void describe_arguments(Operator& op) {
  const c10::FunctionSchema& schema = op.schema();
  const bool is_range = op.name == "aten::arange" || op.name == "aten::range";
  for (std::size_t index = 0; index < schema.arguments().size(); ++index) {
    const c10::Argument& argument = schema.arguments()[index];
    if (is_written(schema, argument)) op.written.push_back(index);
    if (argument.is_out()) op.outs.push_back(index);
    if (argument.name() == "generator") op.generator = index;
    op.is_plain_scalar.push_back(is_scalar(argument) && !is_range);
  }
  for (const c10::Argument& result : schema.returns()) {
    op.returned.push_back(argument_returned_as(schema, result));
  }
}

void find_other_forms(Operator& op) {
  if (op.schema().returns().empty()) return;
  for (const c10::OperatorHandle& overload : overloads_of(op.name)) {
    if (!op.outs.empty() && is_out_form(op.schema(), overload.schema())) {
      op.functional_form = overload;
    } else if (!op.schema().is_mutable() && overload.hasKernelForDispatchKey(DispatchKey::CPU) &&
               is_out_form(overload.schema(), op.schema())) {
      op.out_form = &Operator::describe(overload);
    }
  }
}

Operator make_operator(const c10::OperatorHandle& handle) {
  Operator op{.handle = handle, .name = handle.schema().name()};
  // A name such as "add.out" adjusts that overload alone, and takes nothing more from PyTorch.
  for (const std::string& name : {op.name, c10::toString(handle.operator_name())}) {
    if (is_adjusted(name)) op.adjustment = adjustments().at(name);
  }
  describe_arguments(op);
  find_other_forms(op);

  const c10::OperatorHandle functional = op.functional_form.value_or(handle);
  op.shape_function = ShapeFunction::find(functional.operator_name());
  op.structured = is_structured(functional);
  op.pointwise = functional.hasTag(at::Tag::pointwise);
  op.checks_data = checks_data(c10::toString(handle.operator_name()));
  op.may_need_data = may_need_data(handle) || may_need_data(functional);
  return op;
}

}  // namespace

Adjust::Adjust(std::initializer_list<const char*> names, Adjustment adjustment) {
  for (const char* name : names) {
    const bool first = adjustments().emplace(std::string("aten::") + name, adjustment).second;
    TORCH_INTERNAL_ASSERT(first, name, " is adjusted twice");
  }
}

bool is_adjusted(const std::string& qualified_name) {
  return adjustments().contains(qualified_name);
}

const Operator& Operator::describe(const c10::OperatorHandle& handle) {
  static std::recursive_mutex mutex;
  static auto& known = *new std::unordered_map<c10::OperatorHandle, Operator>;
  const std::lock_guard lock(mutex);
  if (const auto found = known.find(handle); found != known.end()) return found->second;
  return known.emplace(handle, make_operator(handle)).first->second;
}

std::size_t Operator::argument_index(std::string_view argument_name) const {
  return static_cast<std::size_t>(schema().argumentIndexWithName(argument_name).value());
}

bool Operator::writes(std::size_t argument) const {
  return std::ranges::find(written, argument) != written.end();
}

}  // namespace softnpu
