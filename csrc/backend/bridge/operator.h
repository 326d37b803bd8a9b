// What the bridge knows about one ATen operator, worked out from its schema.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>
#include <string>
#include <vector>

#include "backend/bridge/values.h"

namespace softnpu {

struct Operator;

// Replaces the arguments, which are all of `stack` and all on the host, by the results.
using HostKernel = void (*)(const Operator& op, Stack& stack);

// How an operator departs from "run PyTorch's CPU kernel".
struct Adjustment {
  // Runs at the call, on the device arguments, and may change them.
  void (*prepare)(const Operator& op, std::span<c10::IValue> arguments) = nullptr;
  HostKernel kernel = nullptr;
  // Where its task has the vendor's name for it.
  std::string_view (*task_name)(const Operator& op, Values arguments) = nullptr;
  // Set if the chip's prebuilt kernel takes private formats. It is offered each call that has one,
  // and gives nothing to have the tensors unpacked instead.
  std::optional<Stack> (*with_formats)(const Operator& op, Values arguments) = nullptr;
};

// Adjusts every overload of these operators ("mm", not "aten::mm.out"), and has the bridge take
// them whole even if PyTorch would decompose them. Define it at namespace scope.
struct Adjust {
  Adjust(std::initializer_list<const char*> names, Adjustment adjustment);
};

bool is_adjusted(const std::string& qualified_name);

struct Operator {
  // Never destroyed.
  static const Operator& describe(const c10::OperatorHandle& handle);

  const c10::FunctionSchema& schema() const { return handle.schema(); }
  std::size_t argument_index(std::string_view argument_name) const;
  // Whether the host must see the data to know the results, so that the call synchronises.
  bool needs_data(Values arguments) const;

  c10::OperatorHandle handle;
  std::string name;  // Its tasks' name: "aten::add".
  Adjustment adjustment;
  std::vector<std::size_t> written;  // The arguments that it writes.
  // For each result, the argument that it returns; nothing if it is new.
  std::vector<std::optional<std::size_t>> returned;
  std::optional<std::size_t> generator;
  // The same operator with a trailing out= tensor for each result, if the CPU has it.
  const Operator* out_form = nullptr;
  // PyTorch can shape and allocate its results itself, and then calls the out= form.
  bool structured = false;
  bool always_needs_data = false;
};

}  // namespace softnpu
