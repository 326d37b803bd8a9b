#include "backend/bridge/conversion.h"

#include <ATen/EmptyTensor.h>
#include <ATen/native/TypeProperties.h>
#include <ATen/ops/empty_strided.h>

#include <algorithm>
#include <map>

#include "backend/bridge/host_call.h"
#include "backend/tensors.h"
#include "runtime/error.h"

namespace softnpu {
namespace {

// An operator's rows keep the order of the table.
std::multimap<std::string_view, Conversion>& conversion_rows() {
  static auto& rows = *new std::multimap<std::string_view, Conversion>;
  return rows;
}

// "aten::put_" is listed as "put".
std::string_view listed_name(std::string_view name) {
  name.remove_prefix(std::string_view("aten::").size());
  if (name.ends_with('_') && !name.ends_with("__")) name.remove_suffix(1);
  return name;
}

// The indices of those named arguments that are tensors in this call.
std::vector<std::size_t> find_tensors(const Conversion::Names& names, const Operator& op,
                                      Values arguments) {
  std::vector<std::size_t> indices;
  for (const std::string_view name : names) {
    const std::optional<int> index = op.schema().argumentIndexWithName(name);
    if (index && arguments[*index].isTensor() && arguments[*index].toTensor().defined()) {
      indices.push_back(*index);
    }
  }
  return indices;
}

at::ScalarType dtype_at(Values arguments, std::size_t index) {
  return arguments[index].toTensor().scalar_type();
}

at::ScalarType resolve(const Conversion::Dtype& dtype, const Operator& op, Values arguments) {
  if (const auto* fixed = std::get_if<at::ScalarType>(&dtype)) return *fixed;
  at::native::ResultTypeState state;
  for (const std::size_t index : find_tensors(std::get<Conversion::Names>(dtype), op, arguments)) {
    state = at::native::update_result_type_state(arguments[index].toTensor(), state);
  }
  return at::native::result_type(state);
}

at::Tensor stand_in(const at::Tensor& tensor, at::ScalarType dtype) {
  if (tensor.is_cpu()) return tensor.to(dtype);
  const ShapesOnly without_memory;
  at::Tensor empty =
      at::empty_strided(tensor.sizes(), tensor.strides(), tensor.options().dtype(dtype));
  // A shape function may make a view, which checks the size of the storage.
  empty.storage().set_nbytes(
      at::detail::computeStorageNbytes(empty.sizes(), empty.strides(), empty.itemsize()));
  return empty;
}

}  // namespace

Convert::Convert(std::initializer_list<Conversion> rows) {
  for (const Conversion& row : rows) {
    for (const std::string_view name : row.operators) conversion_rows().emplace(name, row);
  }
}

CallConversions::CallConversions(const Operator& op, Values arguments) {
  const auto [first, last] = conversion_rows().equal_range(listed_name(op.name));
  for (auto entry = first; entry != last; ++entry) add(entry->second, op, arguments);
}

void CallConversions::add(const Conversion& row, const Operator& op, Values arguments) {
  const auto is_listed = [&](at::ScalarType dtype) {
    return Conversion::Dtype(dtype) == row.to || std::ranges::count(row.from, dtype) > 0;
  };
  std::vector<std::size_t> indices = find_tensors(row.arguments, op, arguments);
  for (const std::size_t index : indices) {
    if (!is_listed(dtype_at(arguments, index))) return;
  }
  const at::ScalarType to = resolve(row.to, op, arguments);
  std::erase_if(indices, [&](std::size_t index) { return dtype_at(arguments, index) == to; });
  if (indices.empty() || !is_listed(to)) return;
  for (const std::size_t index : indices) arguments_.push_back({index, to});
  add_results(row, op, arguments, to);
}

void CallConversions::add_results(const Conversion& row, const Operator& op, Values arguments,
                                  at::ScalarType to) {
  for (std::size_t index = 0; index < std::min(row.results.size(), op.returned.size()); ++index) {
    const at::ScalarType dtype = resolve(row.results[index], op, arguments);
    const std::optional<std::size_t> out = op.returned[index];
    if (!out) {
      results_.push_back({index, dtype});
    } else if (const std::string& name = op.schema().arguments()[*out].name();
               std::ranges::count(row.arguments, name) == 0) {
      if (dtype_at(arguments, *out) != dtype) {
        throw Error(ErrorCode::kOperatorBadParameter, op.name, " expected dtype ", dtype, " for ",
                    name, ", but got dtype ", dtype_at(arguments, *out), ".");
      }
      arguments_.push_back({*out, to});
    }
  }
}

Stack CallConversions::stand_ins(Values arguments) const {
  Stack converted(arguments.begin(), arguments.end());
  for (const auto [index, dtype] : arguments_) {
    converted[index] = stand_in(arguments[index].toTensor(), dtype);
  }
  return converted;
}

void CallConversions::apply_to(Shapes& results) const {
  for (const auto [index, dtype] : results_) {
    if (std::optional<Shape>& shape = results[index]) shape->dtype = dtype;
  }
}

void CallConversions::run(const Operator& op, Stack& stack) const {
  if (empty()) return run_on_host(op, stack);
  const Stack originals = stack;
  for (const auto [index, dtype] : arguments_) stack[index] = originals[index].toTensor().to(dtype);
  const Stack converted = stack;
  run_on_host(op, stack);
  write_back(op, originals, converted, stack);
  for (const auto [index, dtype] : results_) {
    stack[index] =
        map_tensors(stack[index], [to = dtype](const at::Tensor& result) { return result.to(to); });
  }
}

}  // namespace softnpu
