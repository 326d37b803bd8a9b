// A tensor argument that knows its name, so that checks on it can say whose fault it is.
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

// As Python spells it: "float16".
std::string name_of(at::ScalarType dtype);

// These sizes, with one changed or, from the end, some dropped.
inline Sizes with_size(c10::SymIntArrayRef sizes, std::int64_t axis, c10::SymInt size) {
  Sizes changed(sizes);
  changed[c10::maybe_wrap_dim(axis, std::ssize(sizes), /*wrap_scalar=*/false)] = std::move(size);
  return changed;
}

inline Sizes leading_sizes(const at::Tensor& tensor, std::int64_t dropped = 1) {
  return Sizes(tensor.sym_sizes().slice(0, tensor.dim() - dropped));
}

// Undefined if the argument is None, and then it meets every expectation.
class Operand : public at::Tensor {
 public:
  Operand(at::Tensor tensor, std::string_view operation, std::string_view name)
      : Tensor(std::move(tensor)), operation_(operation), name_(name) {}

  explicit operator bool() const { return defined(); }
  std::string_view argument_name() const { return name_; }

  const Operand& expect_given(std::string_view when) const;
  const Operand& expect_rank(std::int64_t lowest, std::int64_t highest) const;
  const Operand& expect_rank(std::int64_t rank) const { return expect_rank(rank, rank); }
  const Operand& expect_dtype(Dtypes dtypes) const;
  const Operand& expect_shape(c10::SymIntArrayRef sizes) const;
  const Operand& expect_numel(const c10::SymInt& count) const;
  const Operand& expect_like(const at::Tensor& other) const;
  // Whether it can be expanded to these sizes.
  const Operand& expect_broadcast_to(c10::SymIntArrayRef sizes) const;
  // Reads the data, so only a kernel may ask.
  const Operand& expect_within(std::int64_t lowest, std::int64_t end) const;
  // Warns if the vendor's documents list other dtypes only.
  const Operand& documented_for(Dtypes dtypes) const;

  // `rule` completes "<name> must ...".
  template <typename... Parts>
  const Operand& expect(bool holds, const Parts&... rule) const {
    if (!holds) throw Error(ErrorCode::kOperatorBadParameter, complaint(concat(rule...)));
    return *this;
  }
  std::string complaint(const std::string& rule) const;

 private:
  std::string_view operation_;
  std::string_view name_;
};

}  // namespace softnpu
