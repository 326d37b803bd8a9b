#include "ops/framework/arguments.h"

#include <ATen/CPUGeneratorImpl.h>

#include <algorithm>
#include <map>

namespace softnpu {
namespace {

PhiloxState reserve_on_cpu() {
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const std::lock_guard lock(generator.mutex());
  return {generator.get<at::CPUGeneratorImpl>()->random64(), 0};
}

std::int64_t integer_in(const c10::IValue& value) {
  return value.toSymInt().guard_int(__FILE__, __LINE__);
}

}  // namespace

c10::OperatorHandle operator_named(const std::string& qualified_name) {
  const std::size_t dot = std::min(qualified_name.find('.'), qualified_name.size());
  return c10::Dispatcher::singleton().findSchemaOrThrow(
      qualified_name.substr(0, dot).c_str(),
      qualified_name.c_str() + std::min(dot + 1, qualified_name.size()));
}

bool is_given(const c10::IValue& value) {
  if (value.isTensor()) return value.toTensor().defined();
  return value.isList() ? !value.toListRef().empty() : !value.isNone();
}

// Source of the codes: Ascend/pytorch, torch_npu/csrc/custom_dtype/Init.h.
at::ScalarType dtype_numbered(std::int64_t number, std::string_view name) {
  static const std::map<std::int64_t, at::ScalarType> vendor_codes{
      {256, at::kFloat},
      {257, at::kHalf},
      {258, at::kChar},
      {259, at::kInt},
      {260, at::kByte},
      {262, at::kShort},
      {265, at::kLong},
      {267, at::kDouble},
      {268, at::kBool},
      {283, at::kBFloat16},
      {285, at::kQUInt4x2},
      {291, at::kFloat8_e5m2},
      {292, at::kFloat8_e4m3fn},
      {293, at::ScalarType::Float8_e8m0fnu},
      {296, at::ScalarType::Float4_e2m1fn_x2},
      // PyTorch lacks hifloat8 and float4_e1m2fn_x2, so its dtypes of raw bits stand for them.
      {290, at::ScalarType::Bits8},
      {297, at::ScalarType::Bits4x2}};
  if (number >= 0 && number < static_cast<int>(at::ScalarType::Undefined)) {
    return static_cast<at::ScalarType>(number);
  }
  const auto found = vendor_codes.find(number);
  TORCH_CHECK_NOT_IMPLEMENTED(found != vendor_codes.end(), "softnpu does not implement ", name, "=",
                              number, ".", error_suffix(ErrorCode::kOperatorNotSupported));
  return found->second;
}

const PhiloxState& Arguments::random_state() const {
  std::optional<PhiloxState>& state = call_->random;
  if (state) return *state;
  if (device().is_privateuseone()) return state.emplace(std::nullopt, device().index());
  return state.emplace(device().is_cpu() ? reserve_on_cpu() : PhiloxState(0, 0));
}

Stack Arguments::forward_to(
    const std::string& qualified_name,
    const std::vector<std::pair<std::string_view, c10::IValue>>& given) const {
  const c10::OperatorHandle op = operator_named(qualified_name);
  Stack stack;
  for (const c10::Argument& parameter : op.schema().arguments()) {
    const auto position = call_->binding->position_named(parameter.name());
    if (position) call_->binding->note_read(*position);
    stack.push_back(position ? call_->values[*position]
                             : parameter.default_value().value_or(c10::IValue()));
  }
  for (const auto& [name, value] : given) {
    const auto position = op.schema().argumentIndexWithName(name);
    TORCH_INTERNAL_ASSERT(position, qualified_name, " has no argument ", name);
    stack[*position] = value;
  }
  op.callBoxed(stack);
  return stack;
}

std::vector<Field> Arguments::fields() const {
  std::vector<Field> fields;
  for (const Arg* arg = last_field_; arg != nullptr; arg = arg->previous_)
    fields.push_back(arg->field_);
  std::ranges::reverse(fields);
  return fields;
}

std::string_view Arg::name() const {
  const auto at = position();
  return at ? owner_.call_->binding->schema().arguments()[*at].name() : field_.name;
}

const c10::IValue& Arg::boxed() const {
  static const c10::IValue none;
  const auto at = position();
  if (!at) return none;
  owner_.call_->binding->note_read(*at);
  return owner_.call_->values[*at];
}

Format Arg::format() const {
  for (const auto& [at, format] : owner_.call_->private_formats) {
    if (at == position()) return format;
  }
  return Format::kND;
}

Integers Arg::integers() const {
  const c10::IValue& value = boxed();
  if (!is_given(value)) return {};
  if (value.isTensor()) {
    const at::Tensor numbers = operand(value.toTensor()).expect_dtype(kIndices).contiguous();
    if (numbers.scalar_type() == at::kInt) {
      return {numbers.const_data_ptr<std::int32_t>(),
              numbers.const_data_ptr<std::int32_t>() + numbers.numel()};
    }
    const auto* first = numbers.const_data_ptr<std::int64_t>();
    return {first, first + numbers.numel()};
  }
  if (!value.isList()) return {integer_in(value)};
  Integers numbers;
  for (const c10::IValue& element : value.toListRef()) numbers.push_back(integer_in(element));
  return numbers;
}

Operand TensorArg::operator()() const {
  const c10::IValue& value = boxed();
  return operand(value.isNone() ? at::Tensor() : value.toTensor());
}

at::Tensor TensorArg::wide() const {
  const Operand tensor = (*this)();
  return !tensor || tensor.scalar_type() == at::kFloat ? at::Tensor(tensor) : tensor.to(at::kFloat);
}

std::vector<Operand> TensorListArg::operator()() const {
  std::vector<Operand> operands;
  for_each_tensor(boxed(), [&](const at::Tensor& tensor) { operands.push_back(operand(tensor)); });
  return operands;
}

template <typename T, Field::Type kType, bool kOptional>
T ValueArg<T, kType, kOptional>::value_or(T if_none) const {
  const c10::IValue& value = boxed();
  if (value.isNone()) return if_none;
  if constexpr (kType == Field::Type::kInt) {
    return integer_in(value);
  } else if constexpr (kType == Field::Type::kFloat) {
    return value.toScalar().toDouble();
  } else if constexpr (kType == Field::Type::kBool) {
    return value.toBool();
  } else {
    return value.toStringView();
  }
}

template <typename T, Field::Type kType, bool kOptional>
T ValueArg<T, kType, kOptional>::among(std::initializer_list<T> allowed) const {
  const T value = value_or(*allowed.begin());
  if (std::ranges::find(allowed, value) == allowed.end()) {
    owner().require(false, name(), " must be one of ", c10::Join(", ", allowed), ", but is ",
                    value);
  }
  return value;
}

template <typename T, Field::Type kType, bool kOptional>
std::int64_t ValueArg<T, kType, kOptional>::axis_of(std::int64_t rank) const
    requires(kType == Field::Type::kInt) {
  const std::int64_t axis = value_or(0);
  const std::int64_t axes = std::max<std::int64_t>(rank, 1);
  owner().require(axis >= -axes && axis < axes, name(), " must be in [", -axes, ", ", axes,
                  "), but is ", axis);
  return axis;
}

template struct ValueArg<std::int64_t, Field::Type::kInt, false>;
template struct ValueArg<std::int64_t, Field::Type::kInt, true>;
template struct ValueArg<double, Field::Type::kFloat, false>;
template struct ValueArg<double, Field::Type::kFloat, true>;
template struct ValueArg<bool, Field::Type::kBool, false>;
template struct ValueArg<bool, Field::Type::kBool, true>;
template struct ValueArg<std::string_view, Field::Type::kString, false>;
template struct ValueArg<std::string_view, Field::Type::kString, true>;

std::optional<at::ScalarType> DtypeArg::operator()() const {
  if (!given()) return std::nullopt;
  return dtype_numbered(integer_in(boxed()), name());
}

std::vector<bool> BoolListArg::operator()() const {
  return given() ? boxed().toBoolList().vec() : std::vector<bool>();
}

}  // namespace softnpu
