// Reaching the tensors in a boxed call, lists included.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>
#include <ATen/core/stack.h>

#include <span>

namespace softnpu {

using Stack = torch::jit::Stack;
using Values = std::span<const c10::IValue>;

inline std::span<c10::IValue> arguments_on(Stack& stack, const c10::FunctionSchema& schema) {
  return std::span(stack).last(schema.arguments().size());
}

inline bool is_tensor_list(const c10::IValue& value) {
  return value.isList() && (value.isTensorList() || value.isOptionalTensorList());
}

// Undefined tensors are skipped.
template <typename Visit>
void for_each_tensor(const c10::IValue& value, const Visit& visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (is_tensor_list(value)) {
    for (const c10::IValue& element : value.toListRef()) {
      if (element.isTensor() && element.toTensor().defined()) visit(element.toTensor());
    }
  }
}

template <typename Visit>
void for_all_tensors(Values values, const Visit& visit) {
  for (const c10::IValue& value : values) for_each_tensor(value, visit);
}

// The value with each defined tensor replaced by what `replace` makes of it.
template <typename Replace>
c10::IValue map_tensors(const c10::IValue& value, const Replace& replace) {
  if (value.isTensor()) {
    return value.toTensor().defined() ? c10::IValue(replace(value.toTensor())) : value;
  }
  if (!is_tensor_list(value)) return value;
  c10::impl::GenericList list(value.toList().elementType());
  list.reserve(value.toListRef().size());
  for (const c10::IValue& element : value.toListRef()) {
    const bool defined = element.isTensor() && element.toTensor().defined();
    list.push_back(defined ? c10::IValue(replace(element.toTensor())) : element);
  }
  return list;
}

// Visits the tensors of `value` beside those of `mapped`, which map_tensors made from it.
template <typename Visit>
void for_each_tensor_pair(const c10::IValue& value, const c10::IValue& mapped, const Visit& visit) {
  c10::SmallVector<const at::Tensor*, 4> partners;
  for_each_tensor(mapped, [&](const at::Tensor& tensor) { partners.push_back(&tensor); });
  auto partner = partners.begin();
  for_each_tensor(value, [&](const at::Tensor& tensor) { visit(tensor, **partner++); });
}

}  // namespace softnpu
