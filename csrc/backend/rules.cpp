#include "backend/rules.h"

#include <algorithm>

#include "backend/bridge/values.h"
#include "backend/format/storage.h"
#include "backend/warnings.h"
#include "compat/dtype_name.h"
#include "runtime/runtime.h"

namespace softnpu {
namespace {

using chips::Dtype;

Dtype dtype_of(at::ScalarType type) {
  switch (type) {
    case at::kBool:
      return Dtype::kBool;
    case at::kByte:
      return Dtype::kUInt8;
    case at::kUInt16:
      return Dtype::kUInt16;
    case at::kUInt32:
      return Dtype::kUInt32;
    case at::kUInt64:
      return Dtype::kUInt64;
    case at::kChar:
      return Dtype::kInt8;
    case at::kShort:
      return Dtype::kInt16;
    case at::kInt:
      return Dtype::kInt32;
    case at::kLong:
      return Dtype::kInt64;
    case at::kHalf:
      return Dtype::kFloat16;
    case at::kBFloat16:
      return Dtype::kBFloat16;
    case at::kFloat:
      return Dtype::kFloat32;
    case at::kDouble:
      return Dtype::kFloat64;
    case at::kComplexHalf:
      return Dtype::kComplex32;
    case at::kComplexFloat:
      return Dtype::kComplex64;
    case at::kComplexDouble:
      return Dtype::kComplex128;
    default:
      return c10::isFloat8Type(type) ? Dtype::kFloat8 : Dtype::kOther;
  }
}

void add_argument(chips::Call& call, std::string_view name, const c10::IValue& argument) {
  if (argument.isInt()) return call.add_value(name, argument.toInt());
  if (argument.isBool()) return call.add_value(name, std::int64_t{argument.toBool()});
  if (argument.isDouble()) return call.add_value(name, argument.toDouble());
  if (argument.isString()) return call.add_value(name, argument.toStringView());
  for_each_tensor(argument, [&](const at::Tensor& tensor) { add_tensor(call, name, tensor); });
}

// Every finding passes through here.
void respond(const chips::Finding& finding, Limits limits) {
  const chips::Response response = chips::response_to(finding, limits);
  if (response == chips::Response::kIgnore) return;
  if (response == chips::Response::kRaise) {
    throw Error(finding.rule->code, finding.message,
                " (The chip refuses this; SOFTNPU_LIMITS=warn runs it anyway.)");
  }
  switch (finding.rule->level) {
    case chips::Level::kRefused:
      return warn_once("The chip would refuse this: " + finding.message);
    case chips::Level::kDocumented:
    case chips::Level::kReported:
      return warn_once(finding.message + " It runs here, but may not on the chip.");
    case chips::Level::kCpuFallback:
      return warn_once(finding.message);
  }
}

}  // namespace

void add_tensor(chips::Call& call, std::string_view name, const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.is_sparse()) return;
  // A traced call may not know its sizes. The rules see them when the compiled program runs.
  const bool sized =
      !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides() && !tensor.is_nested();
  const at::IntArrayRef sizes = sized ? tensor.sizes() : at::IntArrayRef();
  call.tensors.push_back(
      {.name = name,
       .dtype = dtype_of(tensor.scalar_type()),
       .dtype_name = compat::dtype_name(tensor.scalar_type()),
       .sizes = {sizes.data(), sizes.size()},
       .private_format = has_private_format(tensor) ? name_of(format_of(tensor)) : "",
       .on_host = !tensor.is_privateuseone()});
}

bool check_call(const chips::Call& call) {
  // Until a device is in use, there is no chip to be faithful to.
  if (!Runtime::started()) return false;
  const Settings& settings = Runtime::get().settings();
  const std::vector<chips::Finding> findings = chips::find_broken_rules(settings.chip, call);
  for (const chips::Finding& finding : findings) respond(finding, settings.limits);
  return findings.empty() && !call.value_was_read() &&
         std::ranges::all_of(call.tensors, [](const chips::Tensor& tensor) {
           return tensor.private_format.empty();
         });
}

bool check_call(std::string_view operation, const c10::FunctionSchema& schema,
                std::span<const c10::IValue> arguments) {
  chips::Call call(operation);
  call.reserve(arguments.size());
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    add_argument(call, schema.arguments()[index].name(), arguments[index]);
  }
  return check_call(call);
}

void detail::report_broken(const chips::Rule& rule, std::string_view operation,
                           std::span<const std::string> values) {
  if (!Runtime::started()) return;
  const Settings& settings = Runtime::get().settings();
  if (!rule.chips.contains(settings.chip.family)) return;
  respond(chips::make_finding(rule, settings.chip, operation, values), settings.limits);
}

void check_memory_format(std::string_view operation, std::optional<at::MemoryFormat> format) {
  if (format != at::MemoryFormat::ChannelsLast && format != at::MemoryFormat::ChannelsLast3d)
    return;
  Runtime::get();  // A copy from the CPU can be the first use of the device.
  report_broken("channels-last", operation, *format);
}

}  // namespace softnpu
