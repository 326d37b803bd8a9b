// The options of torch.npu.set_option. Most configure the vendor's compiler, so softnpu only stores
// them.
#pragma once

#include <string>

namespace softnpu {

// Both throw on an unknown name. An option that was never set is empty.
void set_option(const std::string& name, const std::string& value);
std::string option(const std::string& name);

bool allows_internal_format();
bool compiles_on_demand();

}  // namespace softnpu
