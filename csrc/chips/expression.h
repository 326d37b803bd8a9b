// The conditions of rules, which are written in a small part of Python. docs/rules.md describes it.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chips/call.h"

namespace softnpu::chips {

// A node of a parsed expression.
struct Expression {
  enum class Kind {
    kNone,
    kInteger,
    kReal,
    kText,
    kTuple,
    kArgument,
    kEachTensor,
    kOperator,
    kOverload,
    kCaptured,
    kInner,
    kProperty,
    kIndex,
    kAdd,
    kSubtract,
    kMultiply,
    kFloorDivide,
    kRemainder,
    kEqual,
    kLess,
    kLessEqual,
    kIn,
    kNot,
    kAnd,
    kOr,
    kIfElse,  // The operands are in the order of the text: the condition is the second.
    kLength,
    kMinimum,
    kMaximum,
    kSum,
    kProduct,
    kAsDtype,
  };
  enum class Property {
    kName,
    kDtype,
    kVendorDtype,
    kDim,
    kShape,
    kStride,
    kNumel,
    kItemsize,
    kIsContiguous,
    kIsCpu,
    kFormat,
  };

  // Throws std::invalid_argument. The text must outlive the result.
  static Expression parse(std::string_view text);
  bool mentions(Kind wanted) const;

  Kind kind = Kind::kNone;
  std::vector<Expression> operands;
  std::string_view text;  // A string's contents, or an argument's name.
  std::int64_t integer = 0;
  double real = 0;
  Property property = Property::kName;
};

// What the names in an expression stand for.
struct Scope {
  const Call& call;
  const Tensor* each_tensor = nullptr;
};

// Empty if the answer is unknown, as it is for the dtype of an argument that is None.
std::optional<bool> truth_of(const Expression& expression, const Scope& scope);
// The value as a message shows it.
std::string text_of(const Expression& expression, const Scope& scope);

}  // namespace softnpu::chips
