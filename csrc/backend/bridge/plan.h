// A task may run long after its launch, but the caller needs the results' shapes at once. A plan
// holds those shapes, and what else can be decided about a call without its data.
#pragma once

#include <optional>

#include "backend/bridge/conversion.h"
#include "backend/bridge/operator.h"
#include "kernels/lanes.h"

namespace softnpu {

struct Plan {
  // The shapes of the new results, or those that the out= arguments must get, in the order of the
  // return values. Empty for an operator that only works in place.
  Shapes results;
  // Whether the task can pass its results to the out= overload, which spares it a copy.
  bool uses_out_form = false;
  // Set if PyTorch converts this call's integer inputs to the default dtype. The task does that
  // itself, because the default dtype may have changed by the time that it runs.
  std::optional<at::ScalarType> promote_integers_to;
  CallConversions conversions;
  std::optional<kernels::Arithmetic> arithmetic;  // See arithmetic_call.h.
  // Whether every call with this plan's signature is known to break none of the chip's rules.
  bool passes_rules = false;
};

// Whether the host must see the data to finish the call, as it must on the chip.
bool needs_data(const Operator& op, Values arguments);

// Asks softnpu's shape function, or else a structured operator's, or else the Meta kernel, and
// throws what that throws. Nullopt if the operator has none. A Meta kernel may be written in
// Python, so the caller must hold no lock of the runtime.
std::optional<Plan> make_plan(const Operator& op, Values arguments);

// Whether an error from make_plan is the very one that the CPU kernel would raise. Any other shape
// function may be stricter than the kernel, or word its errors differently.
bool plan_errors_are_final(const Operator& op);

}  // namespace softnpu
