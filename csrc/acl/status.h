// Turns exceptions into status codes, since none may cross the C API.
#pragma once

#include <functional>
#include <stdexcept>

#include "acl/acl_base.h"
#include "runtime/error.h"

namespace softnpu::acl {

struct Failure : std::runtime_error {
  Failure(aclError status, const std::string& cause) : std::runtime_error(cause), status(status) {}
  aclError status;
};

template <typename... Parts>
void require(bool holds, aclError status, const Parts&... cause) {
  if (!holds) throw Failure(status, concat(cause...));
}

// Where a result goes.
template <typename T>
T& slot(T* pointer, const char* name, aclError status = ACL_ERROR_INVALID_PARAM) {
  if (pointer == nullptr) throw Failure(status, concat(name, " is null."));
  return *pointer;
}

// Keeps the message of what `call` throws for aclGetRecentErrMsg. An exception that names no status
// gives `otherwise`.
aclError guarded(const std::function<void()>& call,
                 aclError otherwise = ACL_ERROR_RT_PARAM_INVALID) noexcept;

}  // namespace softnpu::acl
