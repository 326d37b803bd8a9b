#include "backend/rules.h"

#include <algorithm>

#include "backend/format/storage.h"
#include "backend/warnings.h"
#include "compat/dtype_name.h"
#include "runtime/capture.h"
#include "runtime/findings.h"
#include "runtime/runtime.h"

namespace softnpu {
namespace {

thread_local int depth_of_inner_calls = 0;

bool is_scalar_type(const c10::Type& type) {
  if (type.kind() == c10::TypeKind::OptionalType) return is_scalar_type(*type.containedTypes()[0]);
  return type.kind() == c10::TypeKind::NumberType || type.kind() == c10::TypeKind::FloatType;
}

void add_argument(chips::Call& call, const c10::Argument& parameter, const c10::IValue& argument) {
  const std::string_view name = parameter.name();
  const auto add = [&](auto value) {
    call.attributes.push_back({name, std::move(value), is_scalar_type(*parameter.type())});
  };
  if (argument.isTensor()) return add_tensor(call, name, argument.toTensor());
  if (argument.isInt()) return add(argument.toInt());
  if (argument.isBool()) return add(std::int64_t{argument.toBool()});
  if (argument.isDouble()) return add(argument.toDouble());
  if (argument.isString()) return add(argument.toStringView());
  if (!argument.isList()) return;
  std::vector<std::int64_t> integers;
  for (const c10::IValue& item : argument.toListRef()) {
    if (item.isInt()) integers.push_back(item.toInt());
    if (item.isBool()) integers.push_back(std::int64_t{item.toBool()});
    if (item.isTensor()) add_tensor(call, name, item.toTensor(), /*is_in_list=*/true);
  }
  if (!integers.empty()) add(std::move(integers));
}

std::string warning_for(chips::Level level, const std::string& text) {
  if (level == chips::Level::kCpuFallback) return text;
  return level == chips::Level::kRefused ? "The chip would refuse this: " + text
                                         : text + " It runs here, but may not on the chip.";
}

void log_broken(const chips::Finding& finding, std::string_view operation) {
  const chips::Rule& rule = *finding.rule;
  log_finding({.kind = chips::kLevelNames[static_cast<int>(rule.level)],
               .operation = operation,
               .message = finding.message,
               .site = user_site(),
               .rule = rule.name,
               .chips = rule.chips,
               .source = rule.source,
               .instead = rule.instead});
}

// Every finding passes through here, after it was logged.
void respond(const chips::Finding& finding, std::string_view operation, const Settings& settings) {
  const chips::Rule& rule = *finding.rule;
  const chips::Response response = chips::response_to(finding, settings.limits);
  if (response == chips::Response::kIgnore || !rule.chips.contains(settings.chip.family)) return;
  if (rule.level == chips::Level::kCpuFallback &&
      environment("TORCH_NPU_FALLBACK_CPU_DISABLE") == "1") {
    throw Error(
        ErrorCode::kOperatorNotSupported, "The operator '", operation,
        "' has no kernel for the NPU, and TORCH_NPU_FALLBACK_CPU_DISABLE=1 forbids the CPU.");
  }
  std::string text = finding.message;
  if (!rule.instead.empty()) text.append(" ").append(rule.instead);
  const std::string label = std::string(" [").append(rule.name) + "]";
  if (response == chips::Response::kRaise) {
    throw Error(rule.code, text, " (The chip refuses this; SOFTNPU_LIMITS=warn runs it anyway.)",
                label);
  }
  warn_of_rule(std::string(operation) + label, user_site(), warning_for(rule.level, text) + label);
}

// Upstream copies the arguments to the host, and so waits for the stream.
void wait_as_fallback_does(std::string_view operation, Stream& stream) {
  if (Capture::on(stream) != nullptr) return report_broken("cpu-fallback-under-capture", operation);
  note_synchronization();
  Runtime::get().scheduler().synchronize(stream);
}

}  // namespace

InnerCalls::InnerCalls() {
  ++depth_of_inner_calls;
}

InnerCalls::~InnerCalls() {
  --depth_of_inner_calls;
}

void add_tensor(chips::Call& call, std::string_view name, const at::Tensor& tensor,
                bool is_in_list) {
  if (!tensor.defined() || tensor.is_sparse()) return;
  chips::Tensor& added = call.tensors.emplace_back(chips::Tensor{
      .name = name,
      .dtype = compat::dtype_name(tensor.scalar_type()),
      .format = has_private_format(tensor) ? name_of(format_of(tensor)) : chips::kBaseFormat,
      .itemsize = tensor.element_size(),
      .is_cpu = !tensor.is_privateuseone(),
      .is_in_list = is_in_list});
  // A traced call may not know its sizes. The rules see them when the compiled program runs.
  if (tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides() || tensor.is_nested() ||
      tensor.layout() != at::kStrided) {
    return;
  }
  added.sizes = {tensor.sizes().data(), tensor.sizes().size()};
  added.strides = {tensor.strides().data(), tensor.strides().size()};
  added.is_contiguous = tensor.is_contiguous();
}

bool check_call(const chips::Call& call, Stream* stream) {
  // Until a device is in use, there is no chip to be faithful to.
  if (!Runtime::started()) return false;
  const Settings& settings = Runtime::get().settings();
  const bool is_logged = are_findings_logged();  // A report speaks of every chip.
  const std::vector<chips::Finding> findings = chips::find_broken_rules(
      settings.chip, is_logged ? chips::kEveryChip : Families{settings.chip.family}, call);
  bool falls_back = false;
  for (const chips::Finding& finding : findings) {
    if (is_logged) log_broken(finding, call.operation);
    falls_back |= finding.rule->level == chips::Level::kCpuFallback &&
                  finding.rule->chips.contains(settings.chip.family);
  }
  for (const chips::Finding& finding : findings) respond(finding, call.operation, settings);
  if (falls_back && stream != nullptr) wait_as_fallback_does(call.operation, *stream);
  return findings.empty() && !call.may_vary &&
         std::ranges::all_of(call.tensors, [](const chips::Tensor& tensor) {
           return tensor.format == chips::kBaseFormat;
         });
}

bool check_call(std::string_view operation, const c10::FunctionSchema& schema,
                std::span<const c10::IValue> arguments, Stream* stream) {
  chips::Call call(operation);
  call.overload = schema.overload_name();
  call.is_captured = stream != nullptr && Capture::on(*stream) != nullptr;
  call.is_inner = depth_of_inner_calls > 0;
  call.tensors.reserve(arguments.size());
  call.attributes.reserve(arguments.size());
  for (std::size_t index = 0; index < arguments.size(); ++index)
    add_argument(call, schema.arguments()[index], arguments[index]);
  return check_call(call, stream);
}

void detail::report_broken(const chips::Rule& rule, std::string_view operation,
                           std::span<const std::string> values) {
  if (!Runtime::started()) return;
  const Settings& settings = Runtime::get().settings();
  const chips::Finding finding = chips::make_finding(rule, settings.chip, operation, values);
  if (are_findings_logged()) log_broken(finding, operation);
  respond(finding, operation, settings);
}

void check_memory_format(std::string_view operation, std::optional<at::MemoryFormat> format) {
  if (format != at::MemoryFormat::ChannelsLast && format != at::MemoryFormat::ChannelsLast3d)
    return;
  Runtime::get();  // A copy from the CPU can be the first use of the device.
  report_broken("channels-last", operation, *format);
}

}  // namespace softnpu
