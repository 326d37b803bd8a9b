// Shows the runtime's timeline to PyTorch's profiler, as the device's kernels.
#pragma once

namespace softnpu {

void install_profiler();

}  // namespace softnpu
