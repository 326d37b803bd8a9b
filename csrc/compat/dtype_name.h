// The name of a dtype as text that lives for ever, which older versions return as a temporary.
#pragma once

#include <c10/core/ScalarType.h>

#include <string_view>

#include "compat/version.h"
#include "runtime/task.h"

namespace softnpu::compat {

// Such as "float16".
inline std::string_view dtype_name(c10::ScalarType dtype) {
#if SOFTNPU_TORCH_AT_LEAST(2, 13)
  return c10::getDtypeNames(dtype).first;
#else
  // Every call of an operator may ask, so each thread remembers the answers.
  thread_local std::string_view names[c10::NumScalarTypes];
  std::string_view& name = names[static_cast<int>(dtype)];
  if (name.empty()) name = intern(c10::getDtypeNames(dtype).first);
  return name;
#endif
}

}  // namespace softnpu::compat
