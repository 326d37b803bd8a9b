#include "ops/framework/operand.h"

#include <ATen/ExpandUtils.h>

#include <algorithm>
#include <span>

#include "runtime/findings.h"

namespace softnpu {
namespace {

bool contains(Dtypes dtypes, at::ScalarType dtype) {
  return std::find(dtypes.begin(), dtypes.end(), dtype) != dtypes.end();
}

std::string listed(Dtypes dtypes) {
  std::string text;
  for (std::size_t index = 0; index < dtypes.size(); ++index) {
    text += index == 0 ? "" : index + 1 < dtypes.size() ? ", " : " or ";
    text += name_of(dtypes[index]);
  }
  return text;
}

bool is_any(const c10::SymInt& size) {
  return size.maybe_as_int() == kAny;
}

}  // namespace

std::string name_of(at::ScalarType dtype) {
  if (dtype == at::ScalarType::Bits8) return "hifloat8";  // See dtype_numbered.
  if (dtype == at::ScalarType::Bits4x2) return "float4_e1m2fn_x2";
  return std::string(c10::getDtypeNames(dtype).first);
}

void throw_not_implemented(std::string_view operation, const std::string& what) {
  const std::string message = concat(operation, ": softnpu does not implement ", what, ".");
  log_missing(operation, message);
  C10_THROW_ERROR(NotImplementedError, message + error_suffix(ErrorCode::kOperatorNotSupported));
}

c10::SymInt Operand::sym_size(std::int64_t axis) const {
  const std::int64_t least = axis < 0 ? -axis : axis + 1;
  expect(defined() && dim() >= least, "have at least ", least, " dimensions");
  return Tensor::sym_size(axis);
}

std::string Operand::complaint(const std::string& rule) const {
  return concat(operation_, ": ", name_, " must ", rule, ", but is ",
                defined() ? concat(name_of(scalar_type()), " of shape ", sym_sizes()) : "None",
                ".");
}

const Operand& Operand::expect_given(std::string_view when) const {
  return expect(defined(), "be given ", when);
}

const Operand& Operand::expect_rank(std::int64_t lowest, std::int64_t highest) const {
  if (!defined() || (dim() >= lowest && dim() <= highest)) return *this;
  return expect(false, "have ", lowest, highest > lowest ? concat(" to ", highest) : "",
                " dimensions");
}

const Operand& Operand::expect_dtype(Dtypes dtypes) const {
  if (!defined() || contains(dtypes, scalar_type())) return *this;
  // 161002 is what users search for: the chip's kernels return it for a dtype that they lack.
  throw Error(ErrorCode::kOperatorBadParameter, complaint("be " + listed(dtypes)),
              " The error code is 161002.");
}

const Operand& Operand::expect_floating() const {
  return expect(!defined() || is_floating_point() || is_complex(), "hold floating-point numbers");
}

const Operand& Operand::expect_shape(c10::SymIntArrayRef sizes) const {
  const auto fits = [](const c10::SymInt& wanted, const c10::SymInt& size) {
    return is_any(wanted) || wanted == size;
  };
  if (!defined() ||
      std::equal(sizes.begin(), sizes.end(), sym_sizes().begin(), sym_sizes().end(), fits)) {
    return *this;
  }
  std::vector<std::string> words;
  for (const c10::SymInt& size : sizes) words.push_back(is_any(size) ? "*" : concat(size));
  return expect(false, "have shape [", c10::Join(", ", words), "]");
}

const Operand& Operand::expect_numel(const c10::SymInt& count) const {
  return expect(!defined() || sym_numel() == count, "hold ", count, " values");
}

const Operand& Operand::expect_like(const at::Tensor& other) const {
  return expect_dtype(other.scalar_type()).expect_shape(other.sym_sizes());
}

const Operand& Operand::expect_broadcast_to(c10::SymIntArrayRef sizes) const {
  return expect(!defined() || at::is_expandable_to(sym_sizes(), sizes), "broadcast to ", sizes);
}

const Operand& Operand::expect_within(std::int64_t lowest, std::int64_t end) const {
  if (!defined()) return *this;
  const at::Tensor numbers = to(at::kLong).contiguous();
  for (const std::int64_t number : std::span(numbers.const_data_ptr<std::int64_t>(), numel())) {
    if (number >= lowest && number < end) continue;
    throw std::out_of_range(
        concat(name_, " holds ", number, ", which is out of range [", lowest, ", ", end, ")."));
  }
  return *this;
}

Sizes broadcast_sizes(const Operand& first, const Operand& second, std::int64_t dropped) {
  for (std::int64_t axis = -dropped - 1; - axis <= std::min(first.dim(), second.dim()); --axis) {
    const c10::SymInt size = second.sym_size(axis);
    second.expect(size == first.sym_size(axis) || size == 1 || first.sym_size(axis) == 1,
                  "broadcast with ", first.argument_name(), ", of shape ", first.sym_sizes());
  }
  return at::infer_size_symdimvector(leading_sizes(first, dropped), leading_sizes(second, dropped));
}

}  // namespace softnpu
