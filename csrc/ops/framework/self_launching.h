// An operator that launches its own task, because the task cannot simply join the current stream.
// The framework still checks the call and allocates its results.
#pragma once

#include "backend/launch.h"
#include "ops/framework/define.h"

namespace softnpu {

// A call and its results, as host aliases.
struct HostCall {
  OperatorCall call;
  Outputs outputs;
};

class SelfLaunchingOperator : public CustomOperator {
 public:
  using CustomOperator::CustomOperator;
  // Tells the launch which memory the call touches. After that, the call must not be read again.
  using Declare = std::function<HostCall(Launch&)>;

  // Later work on the current stream must come after the task.
  virtual void launch(const OperatorCall& call, const Declare& declare) const = 0;
};

}  // namespace softnpu
