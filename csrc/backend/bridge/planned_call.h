// The usual route of an ATen call: allocate the results, and launch a task that fills them.
#pragma once

#include "backend/bridge/device_call.h"
#include "backend/bridge/plan.h"

namespace softnpu {

// Returns the results, which hold their values once the task has run.
Stack launch_planned(const DeviceCall& call, const Plan& plan);

}  // namespace softnpu
