// The codes that end the vendor's error messages.
#pragma once

namespace softnpu {

// In ERRmmccc, mm is the module (00 the adapter, 01 operators, 02 collectives) and ccc the cause.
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

}  // namespace softnpu
