// One call of a bridged operator on device tensors.
#pragma once

#include "backend/bridge/operator.h"

namespace softnpu {

// Replaces the arguments at the end of `stack` by the results.
void call_on_device(const Operator& op, Stack& stack);

}  // namespace softnpu
