#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <stdexcept>
#include <utility>

#include "chips/expression.h"

namespace softnpu::chips {
namespace {

using Kind = Expression::Kind;
using Spelling = std::pair<std::string_view, Kind>;

// In the order of Expression::Property.
constexpr auto kPropertyNames =
    std::to_array<std::string_view>({"name", "dtype", "vendor_dtype", "dim", "shape", "stride",
                                     "numel", "itemsize", "is_contiguous", "is_cpu", "format"});
constexpr auto kFunctions = std::to_array<Spelling>({{"len", Kind::kLength},
                                                     {"min", Kind::kMinimum},
                                                     {"max", Kind::kMaximum},
                                                     {"sum", Kind::kSum},
                                                     {"prod", Kind::kProduct},
                                                     {"as_dtype", Kind::kAsDtype}});
constexpr auto kSpecialNames = std::to_array<Spelling>({{"None", Kind::kNone},
                                                        {"tensor", Kind::kEachTensor},
                                                        {"operator", Kind::kOperator},
                                                        {"overload", Kind::kOverload},
                                                        {"captured", Kind::kCaptured},
                                                        {"inner_call", Kind::kInner}});

bool is_digit(char letter) {
  return letter >= '0' && letter <= '9';
}

bool is_in_word(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
}

bool is_dtype_name(std::string_view word) {
  constexpr auto kStems = std::to_array<std::string_view>(
      {"int", "uint", "quint", "float", "bfloat", "hifloat", "complex"});
  return word == "bool" || std::ranges::any_of(kStems, [&](std::string_view stem) {
           return word.size() > stem.size() && word.starts_with(stem) &&
                  is_digit(word[stem.size()]);
         });
}

template <typename... Operands>
Expression node(Kind kind, Operands... operands) {
  Expression made{.kind = kind};
  (made.operands.push_back(std::move(operands)), ...);
  return made;
}

// Each method parses one level of Python's precedence, from the loosest to the tightest.
class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) { advance(); }

  Expression whole() {
    Expression parsed = conditional();
    if (!token_.empty()) fail("the end");
    return parsed;
  }

 private:
  Expression conditional() {
    Expression first = disjunction();
    if (!take("if")) return first;
    Expression condition = disjunction();
    expect("else");
    return node(Kind::kIfElse, std::move(first), std::move(condition), conditional());
  }

  Expression disjunction() { return chain(&Parser::conjunction, {{"or", Kind::kOr}}); }
  Expression conjunction() { return chain(&Parser::negation, {{"and", Kind::kAnd}}); }
  Expression negation() { return take("not") ? node(Kind::kNot, negation()) : comparisons(); }

  // `a < b < c` stands for `a < b and b < c`.
  Expression comparisons() {
    Expression left = sum();
    std::optional<Expression> all;
    while (std::optional<Expression> one = comparison(left))
      all = all ? node(Kind::kAnd, *std::move(all), *std::move(one)) : *std::move(one);
    return all ? *std::move(all) : left;
  }

  // Leaves the right operand in `left`.
  std::optional<Expression> comparison(Expression& left) {
    const auto compared = [&](Kind kind, bool negated, bool mirrored = false) {
      Expression first = std::exchange(left, sum());
      Expression made = mirrored ? node(kind, left, first) : node(kind, first, left);
      return negated ? node(Kind::kNot, std::move(made)) : made;
    };
    if (take("==")) return compared(Kind::kEqual, false);
    if (take("!=")) return compared(Kind::kEqual, true);
    if (take("is")) return compared(Kind::kEqual, take("not"));
    if (take("<")) return compared(Kind::kLess, false);
    if (take("<=")) return compared(Kind::kLessEqual, false);
    if (take(">")) return compared(Kind::kLess, false, /*mirrored=*/true);
    if (take(">=")) return compared(Kind::kLessEqual, false, /*mirrored=*/true);
    if (take("in")) return compared(Kind::kIn, false);
    if (!take("not")) return std::nullopt;
    expect("in");
    return compared(Kind::kIn, true);
  }

  Expression sum() { return chain(&Parser::product, {{"+", Kind::kAdd}, {"-", Kind::kSubtract}}); }
  Expression product() {
    return chain(&Parser::signed_value,
                 {{"*", Kind::kMultiply}, {"//", Kind::kFloorDivide}, {"%", Kind::kRemainder}});
  }
  Expression signed_value() {
    return take("-") ? node(Kind::kSubtract, node(Kind::kInteger), signed_value()) : selection();
  }

  Expression selection() {
    Expression value = atom();
    while (true) {
      if (take("[")) {
        value = node(Kind::kIndex, std::move(value), conditional());
        expect("]");
      } else if (take(".")) {
        const auto* found = std::ranges::find(kPropertyNames, token_);
        if (found == kPropertyNames.end()) fail("a property of a tensor");
        advance();
        value = node(Kind::kProperty, std::move(value));
        value.property = static_cast<Expression::Property>(found - kPropertyNames.begin());
      } else {
        return value;
      }
    }
  }

  Expression atom() {
    if (take("(")) {
      Expression tuple = node(Kind::kTuple);
      const bool has_comma = items_until_bracket(tuple);
      return has_comma || tuple.operands.empty() ? tuple : tuple.operands.front();
    }
    const std::string_view word = token_;
    if (word.empty() || !(is_in_word(word[0]) || word[0] == '\'')) fail("a value");
    if (is_digit(word[0])) return number();
    advance();
    if (word[0] == '\'') return {.kind = Kind::kText, .text = word.substr(1, word.size() - 2)};
    if (word == "True" || word == "False")
      return {.kind = Kind::kInteger, .integer = word == "True"};
    if (is_dtype_name(word)) return {.kind = Kind::kText, .text = word};
    const auto* function = std::ranges::find(kFunctions, word, &Spelling::first);
    if (function != kFunctions.end() && take("(")) {
      Expression arguments = node(Kind::kTuple);
      const bool has_comma = items_until_bracket(arguments);
      if (arguments.operands.empty()) fail("an argument before the bracket");
      return node(function->second, has_comma ? arguments : arguments.operands.front());
    }
    const auto* special = std::ranges::find(kSpecialNames, word, &Spelling::first);
    return {.kind = special != kSpecialNames.end() ? special->second : Kind::kArgument,
            .text = word};
  }

  Expression number() {
    const bool is_real = token_.find_first_of(".e") != std::string_view::npos;
    Expression made = node(is_real ? Kind::kReal : Kind::kInteger);
    const char* end = token_.data() + token_.size();
    const auto [stop, error] = is_real ? std::from_chars(token_.data(), end, made.real)
                                       : std::from_chars(token_.data(), end, made.integer);
    if (error != std::errc() || stop != end) fail("a number");
    advance();
    return made;
  }

  // Returns whether there was a comma.
  bool items_until_bracket(Expression& tuple) {
    bool has_comma = false;
    while (!take(")")) {
      tuple.operands.push_back(conditional());
      if (token_ == ")") continue;
      expect(",");
      has_comma = true;
    }
    return has_comma;
  }

  Expression chain(Expression (Parser::*operand)(), std::initializer_list<Spelling> operators) {
    Expression left = (this->*operand)();
    while (true) {
      const auto* found = std::ranges::find(operators, token_, &Spelling::first);
      if (found == operators.end()) return left;
      advance();
      left = node(found->second, std::move(left), (this->*operand)());
    }
  }

  bool take(std::string_view wanted) {
    if (token_ != wanted) return false;
    advance();
    return true;
  }

  void expect(std::string_view wanted) {
    if (!take(wanted)) fail(wanted);
  }

  [[noreturn]] void fail(std::string_view wanted) const {
    throw std::invalid_argument(
        std::string("expected ").append(wanted).append(" at `").append(token_).append(rest_) + "`");
  }

  std::size_t token_length() const {
    if (rest_[0] == '\'') {
      const std::size_t close = rest_.find('\'', 1);
      if (close == std::string_view::npos) fail("a closing quote");
      return close + 1;
    }
    if (!is_in_word(rest_[0])) return rest_.starts_with("//") || rest_.substr(1, 1) == "=" ? 2 : 1;
    const auto goes_on = [&](std::size_t at) {
      const bool is_in_number = rest_[at] == '.' || (rest_[at] == '-' && rest_[at - 1] == 'e');
      return is_in_word(rest_[at]) || (is_digit(rest_[0]) && is_in_number);
    };
    std::size_t length = 1;
    while (length < rest_.size() && goes_on(length)) ++length;
    return length;
  }

  void advance() {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    token_ = rest_.substr(0, rest_.empty() ? 0 : token_length());
    rest_.remove_prefix(token_.size());
  }

  std::string_view token_;  // Empty at the end.
  std::string_view rest_;
};

}  // namespace

Expression Expression::parse(std::string_view text) {
  return Parser(text).whole();
}

bool Expression::mentions(Kind wanted) const {
  return kind == wanted ||
         std::ranges::any_of(operands, [&](const Expression& one) { return one.mentions(wanted); });
}

}  // namespace softnpu::chips
