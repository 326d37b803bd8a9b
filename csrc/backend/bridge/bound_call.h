// An ATen call whose tensors have been declared to a launch: what the body of a bridged task runs.
#pragma once

#include "backend/bridge/conversion.h"
#include "backend/bridge/operator.h"
#include "backend/generator.h"
#include "backend/launch.h"

namespace softnpu {

class BoundCall {
 public:
  // Declares each tensor to `launch`, and keeps the host aliases that it gives back.
  BoundCall(const Operator& op, Values arguments, CallConversions conversions, Launch& launch);

  // Switches to the operator's out= overload, which is to write these new device tensors.
  void write_results_to(Values results, Launch& launch);
  // See Plan::promote_integers_to.
  void promote_integers_to(at::ScalarType dtype) { promoted_dtype_ = dtype; }

  const Operator& op() const { return *op_; }
  const Stack& aliases() const { return aliases_; }

  // Runs the CPU kernel, and returns its results. It needs a HostScope. The kernel may resize the
  // aliases of out= arguments, which moves them off the device's memory.
  Stack run() const;
  // The same for out= arguments that already have their final sizes: their aliases end up where
  // they were, holding the results, so the call can be run again.
  Stack run_with_fixed_outs() const;

 private:
  const Operator* op_;
  Stack aliases_;
  CallConversions conversions_;
  std::optional<PhiloxState> random_state_;
  std::optional<at::ScalarType> promoted_dtype_;
  bool deterministic_;
};

// Thrown where a kernel's result is not what the shape function said.
class ShapeMismatch : public std::logic_error {
 public:
  ShapeMismatch(const Operator& op, const at::Tensor& actual, at::IntArrayRef planned_sizes,
                at::ScalarType planned_dtype);
};

}  // namespace softnpu
