#include "chips/rule.h"

#include <algorithm>
#include <cctype>
#include <stdexcept>
#include <unordered_map>

namespace softnpu::chips {
namespace {

std::string_view without_in_place_mark(std::string_view operation) {
  if (operation.ends_with('_')) operation.remove_suffix(1);
  return operation;
}

using RulesByOperator = std::unordered_map<std::string_view, std::vector<const Rule*>>;

RulesByOperator index_rules() {
  RulesByOperator index;
  for (const std::span<const Rule> table : {call_rules(), dtype_rules()}) {
    for (const Rule& rule : table) {
      for (const std::string_view operation : rule.operators) {
        if (!operation.empty()) index[without_in_place_mark(operation)].push_back(&rule);
      }
    }
  }
  return index;
}

std::span<const Rule* const> rules_for(std::string_view operation) {
  // Never destroyed, since another thread may call an operator while the process exits.
  static const auto& index = *new RulesByOperator(index_rules());
  const auto found = index.find(without_in_place_mark(operation));
  if (found == index.end()) return {};
  return found->second;
}

bool meets(const Condition& when, const Call& call, const Tensor& tensor) {
  return when.dtypes.contains(tensor.dtype) &&
         (when.argument.empty() ? !tensor.on_host : when.argument == tensor.name) &&
         (when.holds == nullptr || when.holds(call, tensor));
}

std::string vendor_dtype_name(const Tensor& tensor) {
  std::string name(tensor.dtype == Dtype::kFloat64 ? "double" : tensor.dtype_name);
  for (char& letter : name) letter = static_cast<char>(std::toupper(letter));
  return "DT_" + name;
}

std::string shape_text(const Tensor& tensor) {
  std::string text = "[";
  for (const std::int64_t size : tensor.sizes) {
    text.append(text.size() > 1 ? ", " : "").append(std::to_string(size));
  }
  return text + "]";
}

// Fills in the rule's message. `field` gives the text for any name but "operator" and "chip".
template <typename Field>
Finding finding_for(const Rule& rule, const Chip& chip, const Call& call, const Field& field) {
  std::string message;
  std::string_view rest = rule.message;
  for (std::size_t open = rest.find('{'); open != std::string_view::npos; open = rest.find('{')) {
    const std::size_t close = rest.find('}', open);
    if (close == std::string_view::npos) break;
    const std::string_view name = rest.substr(open + 1, close - open - 1);
    message += rest.substr(0, open);
    if (name == "operator") {
      message += call.operation;
    } else {
      message += name == "chip" ? chip.name : field(name);
    }
    rest.remove_prefix(close + 1);
  }
  return {&rule, message.append(rest),
          rule.ran_in_earlier_release != nullptr && rule.ran_in_earlier_release(call)};
}

std::string call_field(const Call& call, const Tensor& tensor, std::string_view name) {
  if (name == "argument") return std::string(tensor.name);
  if (name == "dtype") return std::string(tensor.dtype_name);
  if (name == "vendor_dtype") return vendor_dtype_name(tensor);
  if (name == "shape") return shape_text(tensor);
  const Value value = call.value(name);
  if (const auto* text = std::get_if<std::string_view>(&value)) return std::string(*text);
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return std::to_string(*integer);
  if (const auto* real = std::get_if<double>(&value)) return std::to_string(*real);
  return "None";
}

}  // namespace

std::vector<Finding> find_broken_rules(const Chip& chip, const Call& call) {
  std::vector<Finding> findings;
  const std::string_view wildcard =
      call.operation.starts_with("hccl::") ? kEveryCollective : kEveryKernel;
  for (const std::string_view operation : {wildcard, call.operation}) {
    for (const Rule* rule : rules_for(operation)) {
      if (!rule->chips.contains(chip.family)) continue;
      for (const Tensor& tensor : call.tensors) {
        if (!meets(rule->when, call, tensor)) continue;
        findings.push_back(finding_for(*rule, chip, call, [&](std::string_view name) {
          return call_field(call, tensor, name);
        }));
        break;
      }
    }
  }
  std::ranges::stable_sort(findings, {},
                           [](const Finding& finding) { return finding.rule->level; });
  return findings;
}

Finding make_finding(const Rule& rule, const Chip& chip, std::string_view operation,
                     std::span<const std::string> values) {
  std::size_t next = 0;
  return finding_for(rule, chip, Call(operation), [&](std::string_view /*name*/) {
    if (next == values.size()) throw std::logic_error("Too few values for a rule's message.");
    return values[next++];
  });
}

Response response_to(const Finding& finding, Limits limits) {
  // Upstream itself warns of a fallback, so no setting hides that.
  if (finding.rule->level == Level::kCpuFallback) return Response::kWarn;
  if (limits == Limits::kOff) return Response::kIgnore;
  if (finding.rule->level != Level::kRefused || limits == Limits::kWarn) return Response::kWarn;
  return limits == Limits::kEnforce && finding.ran_in_earlier_release ? Response::kWarn
                                                                      : Response::kRaise;
}

}  // namespace softnpu::chips
