// What the bridge knows about one ATen operator, most of it worked out from the schema.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>
#include <string>
#include <vector>

#include "backend/bridge/shape_function.h"
#include "backend/bridge/values.h"

namespace softnpu {

struct Operator;

// Runs in the task. `stack` holds the arguments, as CPU tensors, and is left holding the results.
using HostKernel = void (*)(const Operator& op, Stack& stack);

// How an operator departs from "run PyTorch's CPU kernel". Every member is optional.
struct Adjustment {
  // Runs at the call, on the device arguments, and may change them.
  void (*prepare)(const Operator& op, std::span<c10::IValue> arguments) = nullptr;
  // Runs in place of PyTorch's CPU kernel.
  HostKernel kernel = nullptr;
  // Names the task after the vendor's kernel, for an operator that can go to several.
  std::string_view (*task_name)(const Operator& op, Values arguments) = nullptr;
  // Set if the chip's prebuilt kernel takes private formats. It is offered each call that has a
  // tensor in one, and returns the results, or nullopt to have the tensors unpacked instead.
  std::optional<Stack> (*with_formats)(const Operator& op, Values arguments) = nullptr;
};

// Adjusts every overload of these operators ("mm", not "aten::mm.out"), and has the bridge take
// them whole even if PyTorch would decompose them. Define it at namespace scope.
struct Adjust {
  Adjust(std::initializer_list<const char*> names, Adjustment adjustment);
};

bool is_adjusted(const std::string& qualified_name);

struct Operator {
  // The description is made once, and lasts as long as the process.
  static const Operator& describe(const c10::OperatorHandle& handle);

  const c10::FunctionSchema& schema() const { return handle.schema(); }
  std::size_t argument_index(std::string_view argument_name) const;
  bool writes(std::size_t argument) const;

  c10::OperatorHandle handle;
  std::string name;  // Without the overload: "aten::add".
  Adjustment adjustment;

  // Indices into the arguments.
  std::vector<std::size_t> written;
  std::vector<std::size_t> outs;  // The out= arguments, which are written and may be resized.
  std::optional<std::size_t> generator;
  // One entry for each return value: the argument that it is, or nullopt if it is a new value.
  std::vector<std::optional<std::size_t>> returned;
  // One entry for each argument: whether it is a Scalar or float on whose value no shape depends.
  std::vector<bool> is_plain_scalar;

  // The overload with a trailing out= tensor for each result, if the CPU has one.
  const Operator* out_form = nullptr;
  // For an out= overload, the overload without those arguments, if there is one.
  std::optional<c10::OperatorHandle> functional_form;

  // softnpu's own, if it has one.
  const ShapeFunction::Boxed* shape_function = nullptr;
  // Whether it is one of PyTorch's structured operators, which have shape functions in C++.
  bool structured = false;
  bool pointwise = false;
  // Whether its CPU kernel rejects some data, such as an index that is out of range.
  bool checks_data = false;
  // Whether it returns something other than tensors, or PyTorch tags its results as depending on
  // data. Some calls of a tagged operator do not; see needs_data in plan.h.
  bool may_need_data = false;
};

}  // namespace softnpu
