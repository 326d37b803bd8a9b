// The chip's kernels take dtypes that the CPU's refuse. A conversion names such a case, and the
// dtype in which the CPU kernel is to see those arguments. The table is ops/aten/conversions.cpp.
//
// A call's conversions are worked out with its plan, and done inside its task. So the rules, the
// race checker and autograd see the caller's own tensors, and a call that needs none pays nothing.
#pragma once

#include <string_view>
#include <variant>
#include <vector>

#include "backend/bridge/operator.h"

namespace softnpu {

struct Conversion {
  using Names = std::vector<std::string_view>;
  // A fixed dtype, or the one that the named arguments promote to.
  using Dtype = std::variant<at::ScalarType, Names>;

  // A name such as "put" covers the operator's overloads and its in-place form.
  Names operators;
  // Those that an overload lacks, or that are None, are skipped. One that is written is copied
  // back.
  Names arguments;
  // The row holds if each of those arguments has one of these dtypes, or a fixed `to`.
  std::vector<at::ScalarType> from;
  Dtype to;
  // The dtypes of the first results, where they are not what the CPU kernel then returns. An out=
  // tensor that `arguments` does not list must have its result's dtype.
  std::vector<Dtype> results;
};

// Registers rows. Define it at namespace scope.
struct Convert {
  Convert(std::initializer_list<Conversion> rows);
};

// What the rows ask of one call.
class CallConversions {
 public:
  CallConversions() = default;
  CallConversions(const Operator& op, Values arguments);

  bool empty() const { return arguments_.empty(); }
  bool changes_results() const { return !results_.empty(); }

  // The device arguments as the CPU kernel will see them, for shape functions: a tensor that is
  // converted has no memory.
  Stack stand_ins(Values arguments) const;
  // Turns the shapes of the CPU kernel's results into those of the call's.
  void apply_to(Shapes& results) const;

  // run_on_host, between the conversions.
  void run(const Operator& op, Stack& stack) const;

 private:
  struct Change {
    std::size_t index;
    at::ScalarType dtype;
  };

  void add(const Conversion& row, const Operator& op, Values arguments);
  void add_results(const Conversion& row, const Operator& op, Values arguments, at::ScalarType to);

  std::vector<Change> arguments_;
  std::vector<Change> results_;
};

}  // namespace softnpu
