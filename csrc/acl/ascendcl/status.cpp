#include "acl/status.h"

#include <cstdlib>
#include <cstring>

#include "acl/acl.h"

namespace softnpu::acl {
namespace {

thread_local std::string last_message;

// The runtime's messages carry the vendor's number where one is known.
aclError status_in(const char* message, aclError otherwise) {
  constexpr std::string_view kLead = "error code is ";
  const char* lead = std::strstr(message, kLead.data());
  return lead != nullptr ? static_cast<aclError>(std::strtol(lead + kLead.size(), nullptr, 10))
                         : otherwise;
}

}  // namespace

aclError guarded(const std::function<void()>& call, aclError otherwise) noexcept {
  try {
    call();
    return ACL_SUCCESS;
  } catch (const Failure& failure) {
    last_message = failure.what();
    return failure.status;
  } catch (const OutOfMemory& error) {
    last_message = error.what();
    return ACL_ERROR_RT_MEMORY_ALLOCATION;
  } catch (const std::exception& error) {
    last_message = error.what();
    return status_in(error.what(), otherwise);
  }
}

}  // namespace softnpu::acl

const char* aclGetRecentErrMsg() {
  return softnpu::acl::last_message.empty() ? nullptr : softnpu::acl::last_message.c_str();
}
