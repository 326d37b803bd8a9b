// What becomes of an exception that a task's body throws. The stream keeps it as its fault, events
// pass it to the streams that wait for them, and the first synchronise to meet it throws it.
#pragma once

#include <exception>
#include <memory>
#include <string>

#include "runtime/stream.h"

namespace softnpu {

struct Fault {
  // Describes the exception that is being handled, which the task's body threw.
  static std::shared_ptr<Fault> from_current_exception(const Stream& stream, const Task& task);
  // Throws, unless it has been reported already.
  void report();

  std::string message;
  bool reported = false;
  // If set, a launch that ran the task itself throws this, and the stream keeps no fault.
  std::exception_ptr at_launch;
  // If set, report() throws this in place of an Error with the message.
  std::exception_ptr at_synchronize;
};

}  // namespace softnpu
