// One call of a bridged operator, with the stream that it is to run on.
#pragma once

#include <string_view>

#include "backend/bridge/operator.h"
#include "runtime/stream.h"

namespace softnpu {

struct DeviceCall {
  const Operator& op;
  Values arguments;
  Stream& stream;
  std::string_view task_name;
};

}  // namespace softnpu
