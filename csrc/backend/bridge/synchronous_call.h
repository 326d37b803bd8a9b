// The route of an ATen call whose shapes cannot be known in advance, as with torch.nonzero: wait
// for the stream, run the CPU kernel, and only then allocate the results. A capture refuses it.
#pragma once

#include "backend/bridge/device_call.h"

namespace softnpu {

// Whatever the kernel throws reaches the caller.
Stack run_synchronously(const DeviceCall& call);

}  // namespace softnpu
