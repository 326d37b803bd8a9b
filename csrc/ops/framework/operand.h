// A tensor argument that knows its name, so that a failed check can name it.
#pragma once

#include <ATen/core/Tensor.h>

#include <initializer_list>
#include <string>
#include <string_view>

#include "runtime/error.h"

namespace softnpu {

using Sizes = c10::SymDimVector;
using Dtypes = at::ArrayRef<at::ScalarType>;

inline constexpr std::array kFloats{at::kHalf, at::kBFloat16, at::kFloat};
inline constexpr std::array kNarrowFloats{at::kHalf, at::kBFloat16};
inline constexpr std::array kIndices{at::kInt, at::kLong};
// In an expected shape, stands for any size.
inline constexpr std::int64_t kAny = -1;

// The dtype as Python spells it, such as "float16".
std::string name_of(at::ScalarType dtype);

// Raises Python's NotImplementedError. `what` must name the argument.
[[noreturn]] void throw_not_implemented(std::string_view operation, const std::string& what);

// A copy of `sizes` in which one axis has a new size.
inline Sizes with_size(c10::SymIntArrayRef sizes, std::int64_t axis, c10::SymInt size) {
  Sizes changed(sizes);
  changed[c10::maybe_wrap_dim(axis, std::ssize(sizes), /*wrap_scalar=*/false)] = std::move(size);
  return changed;
}

// The tensor's sizes without the last `dropped` axes.
inline Sizes leading_sizes(const at::Tensor& tensor, std::int64_t dropped = 1) {
  return Sizes(tensor.sym_sizes().slice(0, tensor.dim() - dropped));
}

// An argument that is None is an undefined tensor, and passes every check but expect_given.
class Operand : public at::Tensor {
 public:
  Operand(at::Tensor tensor, std::string_view operation, std::string_view name)
      : Tensor(std::move(tensor)), operation_(operation), name_(name) {}

  explicit operator bool() const { return defined(); }
  std::string_view operation() const { return operation_; }
  std::string_view argument_name() const { return name_; }

  // As Tensor::sym_size, but the error for a missing axis names the argument.
  c10::SymInt sym_size(std::int64_t axis) const;

  const Operand& expect_given(std::string_view when) const;
  const Operand& expect_rank(std::int64_t lowest, std::int64_t highest) const;
  const Operand& expect_rank(std::int64_t rank) const { return expect_rank(rank, rank); }
  const Operand& expect_dtype(Dtypes dtypes) const;
  const Operand& expect_floating() const;
  const Operand& expect_shape(c10::SymIntArrayRef sizes) const;
  const Operand& expect_numel(const c10::SymInt& count) const;
  const Operand& expect_like(const at::Tensor& other) const;
  const Operand& expect_broadcast_to(c10::SymIntArrayRef sizes) const;
  // Checks that every value is in [lowest, end). It reads the data, so only a kernel may call it.
  const Operand& expect_within(std::int64_t lowest, std::int64_t end) const;

  // `rule` completes "<name> must ...".
  template <typename... Parts>
  const Operand& expect(bool holds, const Parts&... rule) const {
    if (!holds) throw Error(ErrorCode::kOperatorBadParameter, complaint(concat(rule...)));
    return *this;
  }

 private:
  std::string complaint(const std::string& rule) const;

  std::string_view operation_;
  std::string_view name_;
};

// The sizes to which two tensors broadcast, without their last `dropped` axes.
Sizes broadcast_sizes(const Operand& first, const Operand& second, std::int64_t dropped = 0);

}  // namespace softnpu
