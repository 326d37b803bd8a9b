#include "runtime/error.h"

#include <unistd.h>

#include <ctime>
#include <iomanip>

#include "runtime/runtime.h"
#include "runtime/settings.h"

namespace softnpu {
namespace {

const char* describe(ErrorCode code) {
  switch (code) {
    case ErrorCode::kBadParameter:
      return "PTA invalid parameter";
    case ErrorCode::kBadType:
      return "PTA invalid type";
    case ErrorCode::kBadValue:
      return "PTA invalid value";
    case ErrorCode::kBadPointer:
      return "PTA invalid pointer";
    case ErrorCode::kInternal:
      return "PTA internal error";
    case ErrorCode::kNotSupported:
      return "PTA feature not supported";
    case ErrorCode::kUnavailable:
      return "PTA resource unavailable";
    case ErrorCode::kTimeout:
      return "PTA timeout error";
    case ErrorCode::kDeviceFault:
      return "PTA call acl api failed";
    case ErrorCode::kOperatorBadParameter:
      return "OPS invalid parameter";
    case ErrorCode::kOperatorNotSupported:
      return "OPS feature not supported";
    case ErrorCode::kCollectiveBadParameter:
      return "DIST invalid parameter";
    case ErrorCode::kCollectiveBadType:
      return "DIST invalid type";
    case ErrorCode::kCollectiveNotSupported:
      return "DIST feature not supported";
  }
  return "UNKNOWN";
}

}  // namespace

std::string error_suffix(ErrorCode code) {
  if (environment("TORCH_NPU_COMPACT_ERROR_OUTPUT") == "1") return "";
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return concat("\n[ERROR] ", std::put_time(&local, "%Y-%m-%d-%H:%M:%S"), " (PID:", getpid(),
                ", Device:", Runtime::started() ? current_device() : -1,
                ", RankID:", environment("RANK").value_or("-1"), ") ERR", std::setfill('0'),
                std::setw(5), static_cast<int>(code), " ", describe(code));
}

}  // namespace softnpu
