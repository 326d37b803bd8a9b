// The vendor's table of named options. Most steer its compiler, so here they are only kept.
#pragma once

#include <string>

namespace softnpu {

// Both throw on an unknown name. An option that was never set is empty.
void set_option(const std::string& name, const std::string& value);
std::string option(const std::string& name);

bool allows_internal_format();
bool compiles_on_demand();

}  // namespace softnpu
