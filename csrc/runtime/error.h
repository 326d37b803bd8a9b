// The exceptions that the runtime throws, in the vendor's message format.
#pragma once

#include <exception>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>

#include "chips/error_code.h"

namespace softnpu {

template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

// The last line of the vendor's messages; empty under TORCH_NPU_COMPACT_ERROR_OUTPUT=1.
std::string error_suffix(ErrorCode code);

class Error : public std::runtime_error {
 public:
  template <typename... Parts>
  explicit Error(ErrorCode code, const Parts&... parts)
      : std::runtime_error(concat(parts..., error_suffix(code))) {}
};

class OutOfMemory : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A task's body throws this when its kernel rejects the arguments, as opposed to the data. If the
// task ran inside the call that launched it, that call throws `cause` and the stream stays healthy.
// Otherwise it becomes the stream's fault, with the vendor's code for a bad parameter.
struct ArgumentError : std::runtime_error {
  ArgumentError(const std::string& message, std::exception_ptr cause)
      : std::runtime_error(message), cause(std::move(cause)) {}
  std::exception_ptr cause;
};

// A task's body throws this when it cannot get scratch memory. `cause` is the client's own
// out-of-memory error, which the launch throws if the task ran inside it, and the next synchronise
// otherwise.
struct WorkspaceError : std::runtime_error {
  WorkspaceError(const std::string& message, std::exception_ptr cause)
      : std::runtime_error(message), cause(std::move(cause)) {}
  std::exception_ptr cause;
};

}  // namespace softnpu
