// The ATen bridge: each standard operator runs as a task that calls PyTorch's CPU kernel on host
// aliases of the device's memory.
#pragma once

namespace softnpu {

// Registers every ATen operator that has a CPU kernel or an adjustment, and no NPU kernel yet.
void install_bridge();

}  // namespace softnpu
