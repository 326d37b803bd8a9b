// Superseded by check_call in rules.h.
#pragma once

#include "backend/bridge/values.h"
#include "backend/rules.h"

namespace softnpu {

inline void check_against_chip(std::string_view operation, Values arguments) {
  chips::Call call(operation);
  for_all_tensors(arguments, [&](const at::Tensor& tensor) { add_tensor(call, "", tensor); });
  check_call(call);
}

}  // namespace softnpu
