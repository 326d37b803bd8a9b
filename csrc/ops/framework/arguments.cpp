#include "ops/framework/arguments.h"

#include <ATen/CPUGeneratorImpl.h>

#include <algorithm>
#include <map>

namespace softnpu {
namespace {

template <typename Value>
void require_among(const Arguments& arguments, std::string_view name, Value value,
                   std::initializer_list<Value> good) {
  if (std::find(good.begin(), good.end(), value) != good.end()) return;
  arguments.require(false, arguments.spelling(name), " must be one of ", c10::Join(", ", good),
                    ", but is ", value);
}

PhiloxState draw_on_cpu() {
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const std::lock_guard lock(generator.mutex());
  return {generator.get<at::CPUGeneratorImpl>()->random64(), 0};
}

}  // namespace

// Source of the codes: Ascend/pytorch, torch_npu/csrc/custom_dtype/Init.h.
at::ScalarType dtype_numbered(std::int64_t number, std::string_view name) {
  static const std::map<std::int64_t, at::ScalarType> vendor_codes{
      {256, at::kFloat},        {257, at::kHalf},     {258, at::kChar},     {259, at::kInt},
      {260, at::kByte},         {262, at::kShort},    {265, at::kLong},     {267, at::kDouble},
      {268, at::kBool},         {283, at::kBFloat16}, {285, at::kQUInt4x2}, {291, at::kFloat8_e5m2},
      {292, at::kFloat8_e4m3fn}};
  if (number >= 0 && number < static_cast<int>(at::ScalarType::Undefined)) {
    return static_cast<at::ScalarType>(number);
  }
  const auto found = vendor_codes.find(number);
  TORCH_CHECK_NOT_IMPLEMENTED(found != vendor_codes.end(), "softnpu does not implement ", name, "=",
                              number, ".", error_suffix(ErrorCode::kOperatorNotSupported));
  return found->second;
}

const c10::IValue& Arguments::operator[](std::string_view name) const {
  static const c10::IValue none;
  const auto found = parameters_->positions.find(name);
  return found != parameters_->positions.end() ? values[found->second] : none;
}

bool Arguments::has(std::string_view name) const {
  const c10::IValue& value = (*this)[name];
  if (value.isTensor()) return value.toTensor().defined();
  return value.isList() ? !value.toListRef().empty() : !value.isNone();
}

std::string_view Arguments::spelling(std::string_view name) const {
  const auto found = parameters_->positions.find(name);
  if (found == parameters_->positions.end()) return name;
  return parameters_->schema.arguments()[found->second].name();
}

Operand Arguments::tensor(std::string_view name) const {
  const auto found = parameters_->positions.find(name);
  if (found == parameters_->positions.end()) return {{}, operation(), name};
  const c10::IValue& value = values[found->second];
  return {value.isNone() ? at::Tensor() : value.toTensor(), operation(),
          parameters_->schema.arguments()[found->second].name()};
}

std::vector<Operand> Arguments::tensors(std::string_view name) const {
  std::vector<Operand> operands;
  for_each_tensor((*this)[name], [&](const at::Tensor& tensor) {
    operands.emplace_back(tensor, operation(), spelling(name));
  });
  return operands;
}

at::Tensor Arguments::wide(std::string_view name) const {
  const Operand operand = tensor(name);
  return !operand || operand.scalar_type() == at::kFloat ? at::Tensor(operand)
                                                         : operand.to(at::kFloat);
}

std::int64_t Arguments::integer(std::string_view name, std::int64_t if_none) const {
  const c10::IValue& value = (*this)[name];
  return value.isNone() ? if_none : value.toSymInt().guard_int(__FILE__, __LINE__);
}

Integers Arguments::integers(std::string_view name) const {
  if (!has(name)) return {};
  if ((*this)[name].isTensor()) {
    const at::Tensor numbers = tensor(name).expect_dtype(kIndices).contiguous();
    if (numbers.scalar_type() == at::kInt) {
      return {numbers.const_data_ptr<std::int32_t>(),
              numbers.const_data_ptr<std::int32_t>() + numbers.numel()};
    }
    const auto* first = numbers.const_data_ptr<std::int64_t>();
    return {first, first + numbers.numel()};
  }
  Integers numbers;
  for (const c10::IValue& element : (*this)[name].toListRef()) {
    numbers.push_back(element.toSymInt().guard_int(__FILE__, __LINE__));
  }
  return numbers;
}

double Arguments::number(std::string_view name, double if_none) const {
  const c10::IValue& value = (*this)[name];
  return value.isNone() ? if_none : value.toScalar().toDouble();
}

bool Arguments::flag(std::string_view name) const {
  const c10::IValue& value = (*this)[name];
  return !value.isNone() && value.toBool();
}

std::string_view Arguments::text(std::string_view name, std::string_view if_none) const {
  const c10::IValue& value = (*this)[name];
  return value.isNone() ? if_none : value.toStringView();
}

std::optional<at::ScalarType> Arguments::dtype(std::string_view name) const {
  if (!has(name)) return std::nullopt;
  return dtype_numbered(integer(name), spelling(name));
}

std::int64_t Arguments::integer_among(std::string_view name,
                                      std::initializer_list<std::int64_t> good) const {
  const std::int64_t value = integer(name, *good.begin());
  require_among(*this, name, value, good);
  return value;
}

std::string_view Arguments::text_among(std::string_view name,
                                       std::initializer_list<std::string_view> good) const {
  const std::string_view value = text(name, *good.begin());
  require_among(*this, name, value, good);
  return value;
}

Format Arguments::format(std::string_view name) const {
  for (const auto& [position, format] : private_formats) {
    if (&values[position] == &(*this)[name]) return format;
  }
  return Format::kND;
}

const PhiloxState& Arguments::draw() const {
  if (draw_) return *draw_;
  if (device.is_privateuseone()) return draw_.emplace(std::nullopt, device.index());
  return draw_.emplace(device.is_cpu() ? draw_on_cpu() : PhiloxState(0, 0));
}

Stack Arguments::call(const std::string& qualified_name, const Named& given) const {
  const std::size_t dot = std::min(qualified_name.find('.'), qualified_name.size());
  const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow(
      qualified_name.substr(0, dot).c_str(),
      qualified_name.c_str() + std::min(dot + 1, qualified_name.size()));
  Stack stack;
  for (const c10::Argument& parameter : op.schema().arguments()) {
    const auto named = std::find_if(given.begin(), given.end(), [&](const auto& entry) {
      return entry.first == parameter.name();
    });
    stack.push_back(named != given.end()      ? named->second
                    : takes(parameter.name()) ? (*this)[parameter.name()]
                                              : parameter.default_value().value());
  }
  op.callBoxed(stack);
  return stack;
}

}  // namespace softnpu
