#include <algorithm>
#include <array>
#include <cctype>
#include <sstream>

#include "chips/expression.h"

namespace softnpu::chips {
namespace {

using Kind = Expression::Kind;
using Truth = std::optional<bool>;

struct Unknown {};
struct None {};
using Integers = std::span<const std::int64_t>;
using Tensors = std::span<const Tensor>;
// A tuple's items are evaluated when they are needed.
using Items = std::span<const Expression>;
using Value = std::variant<Unknown, None, std::int64_t, double, std::string_view, const Tensor*,
                           Integers, Tensors, Items>;

// The numbers of PyTorch's ScalarType, and from 256 on the vendor's codes.
constexpr auto kDtypeNumbers = std::to_array<std::pair<std::int64_t, std::string_view>>({
    {0, "uint8"},
    {1, "int8"},
    {2, "int16"},
    {3, "int32"},
    {4, "int64"},
    {5, "float16"},
    {6, "float32"},
    {7, "float64"},
    {9, "complex64"},
    {10, "complex128"},
    {11, "bool"},
    {12, "qint8"},
    {13, "quint8"},
    {14, "qint32"},
    {15, "bfloat16"},
    {16, "quint4x2"},
    {23, "float8_e5m2"},
    {24, "float8_e4m3fn"},
    {256, "float32"},
    {257, "float16"},
    {258, "int8"},
    {259, "int32"},
    {260, "uint8"},
    {262, "int16"},
    {265, "int64"},
    {267, "float64"},
    {268, "bool"},
    {283, "bfloat16"},
    {285, "quint4x2"},
    {290, "hifloat8"},
    {291, "float8_e5m2"},
    {292, "float8_e4m3fn"},
    {44, "float8_e8m0fnu"},
    {293, "float8_e8m0fnu"},
    {45, "float4_e2m1fn_x2"},
    {296, "float4_e2m1fn_x2"},
    {297, "float4_e1m2fn_x2"},
});

Value from_truth(Truth truth) {
  return truth ? Value(std::int64_t{*truth}) : Value();
}

std::optional<double> real_in(const Value& value) {
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return static_cast<double>(*integer);
  const auto* real = std::get_if<double>(&value);
  return real != nullptr ? std::optional(*real) : std::nullopt;
}

std::optional<std::int64_t> length_of(const Value& value) {
  if (const auto* integers = std::get_if<Integers>(&value)) return std::ssize(*integers);
  if (const auto* tensors = std::get_if<Tensors>(&value)) return std::ssize(*tensors);
  if (const auto* items = std::get_if<Items>(&value)) return std::ssize(*items);
  return std::nullopt;
}

// Rounds a quotient down, as Python does. What overflows is unknown.
Value of_integers(Kind kind, std::int64_t left, std::int64_t right) {
  __int128 result = 0;
  if (kind == Kind::kAdd) result = __int128{left} + right;
  if (kind == Kind::kSubtract) result = __int128{left} - right;
  if (kind == Kind::kMultiply) result = __int128{left} * right;
  if (kind == Kind::kFloorDivide || kind == Kind::kRemainder) {
    if (right == 0) return {};
    const __int128 remainder = (__int128{left} % right + right) % right;
    result = kind == Kind::kRemainder ? remainder : (left - remainder) / right;
  }
  const auto narrowed = static_cast<std::int64_t>(result);
  return narrowed == result ? Value(narrowed) : Value();
}

Value arithmetic(Kind kind, const Value& left, const Value& right) {
  const auto first = real_in(left);
  const auto second = real_in(right);
  if (!first || !second) return {};
  if (kind == Kind::kMinimum || kind == Kind::kMaximum)
    return (*first < *second) == (kind == Kind::kMinimum) ? left : right;
  if (std::holds_alternative<std::int64_t>(left) && std::holds_alternative<std::int64_t>(right))
    return of_integers(kind, std::get<std::int64_t>(left), std::get<std::int64_t>(right));
  if (kind == Kind::kAdd) return *first + *second;
  if (kind == Kind::kSubtract) return *first - *second;
  return kind == Kind::kMultiply ? Value(*first * *second) : Value();
}

Truth ordered(Kind kind, const Value& left, const Value& right) {
  const auto first = real_in(left);
  const auto second = real_in(right);
  if (!first || !second) return std::nullopt;
  return kind == Kind::kLess ? *first < *second : *first <= *second;
}

Value dtype_numbered(const Value& value) {
  const auto* number = std::get_if<std::int64_t>(&value);
  if (number == nullptr) return value;
  const auto* found =
      std::ranges::find_if(kDtypeNumbers, [&](auto& row) { return row.first == *number; });
  return found != kDtypeNumbers.end() ? Value(found->second) : Value();
}

class Evaluator {
 public:
  explicit Evaluator(const Scope& scope) : scope_(scope) {}

  Value value(const Expression& node) const {
    const auto operand = [&](std::size_t position) { return value(node.operands[position]); };
    switch (node.kind) {
      case Kind::kNone:
        return None{};
      case Kind::kInteger:
        return node.integer;
      case Kind::kReal:
        return node.real;
      case Kind::kText:
        return node.text;
      case Kind::kTuple:
        return Items(node.operands);
      case Kind::kArgument:
        return argument(node.text);
      case Kind::kEachTensor:
        return scope_.each_tensor != nullptr ? Value(scope_.each_tensor) : Value();
      case Kind::kOperator:
      case Kind::kOverload:
        return scope_.call.operation;
      case Kind::kCaptured:
        scope_.call.may_vary = true;
        return from_truth(scope_.call.is_captured);
      case Kind::kInner:
        scope_.call.may_vary = true;
        return from_truth(scope_.call.is_inner);
      case Kind::kProperty:
        return property(operand(0), node.property);
      case Kind::kIndex:
        return item(operand(0), operand(1));
      case Kind::kAdd:
      case Kind::kSubtract:
      case Kind::kMultiply:
      case Kind::kFloorDivide:
      case Kind::kRemainder:
        return arithmetic(node.kind, operand(0), operand(1));
      case Kind::kIfElse: {
        const Truth condition = truth(node.operands[1]);
        return condition ? operand(*condition ? 0 : 2) : Value();
      }
      case Kind::kLength: {
        const auto length = length_of(operand(0));
        return length ? Value(*length) : Value();
      }
      case Kind::kMinimum:
      case Kind::kMaximum:
        return folded(node.kind, operand(0), item(operand(0), std::int64_t{0}));
      case Kind::kSum:
        return folded(Kind::kAdd, operand(0), std::int64_t{0});
      case Kind::kProduct:
        return folded(Kind::kMultiply, operand(0), std::int64_t{1});
      case Kind::kAsDtype:
        return dtype_numbered(operand(0));
      default:
        return from_truth(truth(node));
    }
  }

  Truth truth(const Expression& node) const {
    const auto operand = [&](std::size_t position) { return value(node.operands[position]); };
    switch (node.kind) {
      case Kind::kEqual:
        return equal(operand(0), operand(1));
      case Kind::kLess:
      case Kind::kLessEqual:
        return ordered(node.kind, operand(0), operand(1));
      case Kind::kIn:
        return contains(operand(1), operand(0));
      case Kind::kNot: {
        const Truth inner = truth(node.operands[0]);
        return inner ? Truth(!*inner) : inner;
      }
      case Kind::kAnd:
      case Kind::kOr: {
        const bool decisive = node.kind == Kind::kOr;
        const Truth left = truth(node.operands[0]);
        if (left == decisive) return left;
        const Truth right = truth(node.operands[1]);
        return left || right == decisive ? right : left;
      }
      default: {
        const Value result = value(node);
        if (std::holds_alternative<Unknown>(result)) return std::nullopt;
        return !std::holds_alternative<None>(result) && real_in(result) != 0.0;
      }
    }
  }

  void print(std::ostream& out, const Value& shown) const {
    if (const auto length = length_of(shown)) {
      out << '[';
      for (std::int64_t at = 0; at < *length; ++at)
        print(out << (at > 0 ? ", " : ""), item(shown, at));
      out << ']';
    } else if (const auto* tensor = std::get_if<const Tensor*>(&shown)) {
      print(out << (*tensor)->dtype << " of shape ", (*tensor)->sizes);
    } else if (const auto* text = std::get_if<std::string_view>(&shown)) {
      out << *text;
    } else if (const auto* integer = std::get_if<std::int64_t>(&shown)) {
      out << *integer;
    } else if (const auto* real = std::get_if<double>(&shown)) {
      out << *real;
    } else {
      out << "None";
    }
  }

 private:
  Value argument(std::string_view name) const {
    const std::vector<Tensor>& tensors = scope_.call.tensors;
    if (const auto first = std::ranges::find(tensors, name, &Tensor::name);
        first != tensors.end()) {
      if (!first->is_in_list) return &*first;
      return Tensors(first, std::ranges::count(first, tensors.end(), name, &Tensor::name));
    }
    const auto found = std::ranges::find(scope_.call.attributes, name, &Attribute::name);
    if (found == scope_.call.attributes.end()) return None{};
    scope_.call.may_vary |= found->is_scalar;
    return std::visit([](const auto& held) { return Value(held); }, found->value);
  }

  Value property(const Value& owner, Expression::Property wanted) const {
    using enum Expression::Property;
    if (!std::holds_alternative<const Tensor*>(owner)) return {};
    const Tensor& tensor = *std::get<const Tensor*>(owner);
    switch (wanted) {
      case kName:
        return tensor.name;
      case kDtype:
      case kVendorDtype:
        return tensor.dtype;
      case kDim:
        return std::ssize(tensor.sizes);
      case kShape:
        return tensor.sizes;
      case kStride:
        return tensor.strides;
      case kNumel:
        return folded(Kind::kMultiply, tensor.sizes, std::int64_t{1});
      case kItemsize:
        return tensor.itemsize;
      case kIsContiguous:
        return from_truth(tensor.is_contiguous);
      case kIsCpu:
        return from_truth(tensor.is_cpu);
      case kFormat:
        return tensor.format;
    }
    return {};
  }

  Value item(const Value& list, const Value& index) const {
    const auto length = length_of(list);
    const auto* position = std::get_if<std::int64_t>(&index);
    if (!length || position == nullptr || *position >= *length || *position < -*length) return {};
    const std::int64_t at = *position < 0 ? *position + *length : *position;
    if (const auto* integers = std::get_if<Integers>(&list)) return (*integers)[at];
    if (const auto* tensors = std::get_if<Tensors>(&list)) return &(*tensors)[at];
    return value(std::get<Items>(list)[at]);
  }

  Value folded(Kind kind, const Value& list, Value so_far) const {
    const auto length = length_of(list);
    if (!length) return {};
    for (std::int64_t at = 0; at < *length; ++at) so_far = arithmetic(kind, so_far, item(list, at));
    return so_far;
  }

  Truth equal(const Value& left, const Value& right) const {
    if (std::holds_alternative<Unknown>(left) || std::holds_alternative<Unknown>(right))
      return std::nullopt;
    if (const auto* text = std::get_if<std::string_view>(&left)) {
      const auto* other = std::get_if<std::string_view>(&right);
      return other != nullptr && *text == *other;
    }
    if (const auto number = real_in(left)) return number == real_in(right);
    const auto length = length_of(left);
    if (!length) return std::holds_alternative<None>(left) && std::holds_alternative<None>(right);
    if (length != length_of(right)) return false;
    Truth all = true;
    for (std::int64_t at = 0; at < *length && all != false; ++at) {
      if (const Truth one = equal(item(left, at), item(right, at)); one != true) all = one;
    }
    return all;
  }

  Truth contains(const Value& whole, const Value& part) const {
    const auto* text = std::get_if<std::string_view>(&whole);
    const auto* word = std::get_if<std::string_view>(&part);
    if (text != nullptr && word != nullptr) return text->find(*word) != std::string_view::npos;
    const auto length = length_of(whole);
    if (!length) return std::nullopt;
    Truth any = false;
    for (std::int64_t at = 0; at < *length && any != true; ++at) {
      if (const Truth one = equal(item(whole, at), part); one != false) any = one;
    }
    return any;
  }

  const Scope& scope_;
};

std::string as_vendor_spells(std::string dtype) {
  if (dtype == "float64") return "DT_DOUBLE";
  if (dtype == "float32") return "DT_FLOAT";
  for (char& letter : dtype) letter = static_cast<char>(std::toupper(letter));
  return "DT_" + dtype;
}

}  // namespace

std::optional<bool> truth_of(const Expression& expression, const Scope& scope) {
  return Evaluator(scope).truth(expression);
}

std::string text_of(const Expression& expression, const Scope& scope) {
  const Evaluator evaluator(scope);
  std::ostringstream text;
  evaluator.print(text, evaluator.value(expression));
  // These two are spelt out only for messages, which spares values from owning text.
  if (expression.kind == Kind::kOverload && !scope.call.overload.empty())
    text << '.' << scope.call.overload;
  const bool is_vendors = expression.kind == Kind::kProperty &&
                          expression.property == Expression::Property::kVendorDtype;
  return is_vendors ? as_vendor_spells(text.str()) : text.str();
}

}  // namespace softnpu::chips
