// Applies the rules of csrc/chips to calls on the current chip. A broken rule raises or warns, as
// its level and SOFTNPU_LIMITS say, so the code after a check must still be able to run the call.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <span>
#include <string_view>

#include "chips/checked_by_caller.h"
#include "runtime/error.h"

namespace softnpu {

class Stream;

// `operation` is a name such as "aten::gather" or "npu_rms_norm". Returns true if no rule fired,
// and none would for another call of this overload whose tensors have the same dtypes, sizes and
// strides and no private format. The caller may then skip the check for such calls.
// If the chip would run the call on the CPU, this waits for `stream`.
bool check_call(std::string_view operation, const c10::FunctionSchema& schema,
                std::span<const c10::IValue> arguments, Stream* stream = nullptr);

// The same, for a call that is not boxed. Describe its tensors with add_tensor.
bool check_call(const chips::Call& call, Stream* stream = nullptr);
// The tensor must outlive `call`. Undefined and sparse tensors are left out.
void add_tensor(chips::Call& call, std::string_view name, const at::Tensor& tensor,
                bool is_in_list = false);

// While one lives, this thread's calls are steps of a vendor's operator that softnpu composes from
// others. The chip has one kernel for the whole, and need not have one for each step.
class InnerCalls {
 public:
  InnerCalls();
  ~InnerCalls();
  InnerCalls(const InnerCalls&) = delete;
  InnerCalls& operator=(const InnerCalls&) = delete;
};

namespace detail {
void report_broken(const chips::Rule& rule, std::string_view operation,
                   std::span<const std::string> values);
}  // namespace detail

// For a rule of chips/checked_by_caller.h whose condition holds. `values` fill in its message. Does
// nothing on a chip that the rule does not list.
template <typename... Values>
void report_broken(chips::NamedRule name, std::string_view operation, const Values&... values) {
  detail::report_broken(name.rule, operation,
                        std::array<std::string, sizeof...(values)>{concat(values)...});
}

// The chip cannot convert a tensor to a channels-last memory format.
void check_memory_format(std::string_view operation, std::optional<at::MemoryFormat> format);

}  // namespace softnpu
