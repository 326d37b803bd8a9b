#include "backend/bridge/operator.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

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
  return all.size() == inputs.size() + functional.returns().size() &&
         std::equal(inputs.begin(), inputs.end(), all.begin(), same) &&
         std::all_of(all.begin() + std::ssize(inputs), all.end(),
                     [](const c10::Argument& argument) { return argument.is_out(); });
}

bool has_data_dependent_results(const c10::OperatorHandle& handle) {
  // These reject the zeros and ones that a rehearsal would give them.
  static const std::unordered_set<std::string> picky = {"aten::cholesky", "aten::cholesky_inverse",
                                                        "aten::segment_reduce",
                                                        "aten::_segment_reduce_backward"};
  const auto& results = handle.schema().returns();
  const auto is_tensor = [](const c10::Argument& result) {
    return result.type()->kind() == c10::TypeKind::TensorType;
  };
  const std::string& name = handle.schema().name();
  // Indexing is tagged for the sake of masks, which needs_data looks for.
  const bool tagged = name != "aten::index" && (handle.hasTag(at::Tag::dynamic_output_shape) ||
                                                handle.hasTag(at::Tag::data_dependent_output));
  return tagged || picky.contains(name) || !std::all_of(results.begin(), results.end(), is_tensor);
}

Operator make_operator(const c10::OperatorHandle& handle) {
  const c10::FunctionSchema& schema = handle.schema();
  Operator op{.handle = handle, .name = schema.name()};
  if (is_adjusted(op.name)) op.adjustment = adjustments().at(op.name);
  for (std::size_t index = 0; index < schema.arguments().size(); ++index) {
    const c10::Argument& argument = schema.arguments()[index];
    if (is_written(schema, argument)) op.written.push_back(index);
    if (argument.name() == "generator") op.generator = index;
  }
  for (const c10::Argument& result : schema.returns()) {
    op.returned.push_back(argument_returned_as(schema, result));
  }
  op.always_needs_data = has_data_dependent_results(handle);
  if (schema.is_mutable() || schema.returns().empty()) return op;

  for (const c10::OperatorHandle& overload : overloads_of(op.name)) {
    if (overload.hasKernelForDispatchKey(DispatchKey::CPU) &&
        is_out_form(overload.schema(), schema)) {
      op.out_form = &Operator::describe(overload);
      op.structured =
          handle.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional);
    }
  }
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

bool Operator::needs_data(Values arguments) const {
  bool has_mask = false;
  for (const c10::IValue& argument : arguments) {
    if (!argument.isList() || !argument.isOptionalTensorList()) continue;
    for_each_tensor(argument, [&](const at::Tensor& index) {
      has_mask |= index.scalar_type() == at::kBool || index.scalar_type() == at::kByte;
    });
  }
  return always_needs_data || has_mask;
}

}  // namespace softnpu
