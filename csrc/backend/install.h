// Makes softnpu PyTorch's accelerator. Loading the library alone does not.
#pragma once

#include <string_view>

namespace softnpu {

// Call once. It starts no device and reads no setting.
void install();
bool is_installed();

// The instruction set that kernels use, after applying SOFTNPU_ISA. Throws on a bad value.
std::string_view apply_isa_setting();

}  // namespace softnpu
