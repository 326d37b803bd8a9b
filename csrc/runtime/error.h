// The exceptions that the runtime throws, in the vendor's message format.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace softnpu {

// The vendor's ERRmmccc numbers: mm is the module (00 the adapter, 01 operators), ccc the cause.
enum class ErrorCode {
  kBadParameter = 1,
  kBadType = 2,
  kBadValue = 3,
  kBadPointer = 4,
  kInternal = 5,
  kNotSupported = 7,
  kUnavailable = 9,
  kTimeout = 11,
  kDeviceFault = 100,
  kOperatorBadParameter = 1001,
  kOperatorNotSupported = 1007,
  kCollectiveBadParameter = 2001,
  kCollectiveBadType = 2002,
  kCollectiveNotSupported = 2007,
};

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

}  // namespace softnpu
