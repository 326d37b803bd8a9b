// A rule describes calls that softnpu can run and a chip cannot, or might not. To add one, add a
// row to one of these tables:
//
//   call_rules.cpp       conditions on an operator's arguments
//   dtype_rules.cpp      dtypes that an ATen operator lacks, in a shorter form
//   checked_by_caller.h  conditions that only the calling code can evaluate
//
// Nothing here has state or needs PyTorch, so a call can be judged for any chip. backend/rules.h
// applies the rules to the current one.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chips/call.h"
#include "chips/error_code.h"
#include "chips/facts.h"
#include "chips/limits.h"

namespace softnpu::chips {

// How strong the evidence is that the chip fails.
enum class Level {
  kRefused,      // Upstream's code or tests, or a public report, show an error.
  kDocumented,   // Only upstream's documents say so, and they are more cautious than the chips.
  kReported,     // A report shows a failure, but not exactly which calls have it.
  kCpuFallback,  // Upstream has no kernel, and runs the operator on the host with a warning.
};

// In a rule's operators, these stand for every operator that runs a kernel, and every collective.
inline constexpr std::string_view kEveryKernel = "*";
inline constexpr std::string_view kEveryCollective = "hccl::*";

// A call breaks a rule if one of its tensors meets every part of the condition.
struct Condition {
  std::string_view argument;  // Empty for any argument on the device.
  Dtypes dtypes = kAnyDtype;
  bool (*holds)(const Call& call, const Tensor& tensor) = nullptr;
};

struct Rule {
  std::string_view name;
  // An operator's name also covers its overloads and its in-place form.
  std::array<std::string_view, 8> operators;
  Families chips = kEveryChip;
  Condition when;
  Level level = Level::kRefused;
  // Picks out the calls that ran before softnpu learnt to refuse them. Those only warn unless
  // SOFTNPU_LIMITS=strict, so that an upgrade breaks no program. Null if there are none.
  bool (*ran_in_earlier_release)(const Call& call) = nullptr;
  ErrorCode code = ErrorCode::kOperatorNotSupported;
  // May hold {operator} and {chip}. With a condition it may also hold the tensor's {argument},
  // {dtype}, {vendor_dtype} and {shape}, and the name of any other argument for its value.
  // Without a condition, each {} takes a value from the caller.
  std::string_view message;
  std::string_view source;
};

// A rule that a call broke.
struct Finding {
  const Rule* rule;
  std::string message;
  bool ran_in_earlier_release = false;
};

// Every rule with a condition that the call breaks on this chip, the refusals first.
std::vector<Finding> find_broken_rules(const Chip& chip, const Call& call);

// The finding for a rule of checked_by_caller.h.
Finding make_finding(const Rule& rule, const Chip& chip, std::string_view operation,
                     std::span<const std::string> values);

enum class Response { kIgnore, kWarn, kRaise };

Response response_to(const Finding& finding, Limits limits);

// The tables of call_rules.cpp and dtype_rules.cpp.
std::span<const Rule> call_rules();
std::span<const Rule> dtype_rules();

}  // namespace softnpu::chips
