// A call as the rules see it: the operator and its arguments' dtypes and shapes, but no data. It
// borrows its texts and sizes from the real arguments.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "chips/chip.h"

namespace softnpu::chips {

enum class Dtype {
  kBool,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFloat8,  // Any of the 8-bit floats.
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kComplex32,
  kComplex64,
  kComplex128,
  kOther,
};

using Dtypes = EnumSet<Dtype>;

inline constexpr Dtypes kAnyDtype = ~Dtypes{};
inline constexpr Dtypes kComplex{Dtype::kComplex32, Dtype::kComplex64, Dtype::kComplex128};

struct Tensor {
  std::string_view name;  // The argument's name in the schema, shared by the tensors of a list.
  Dtype dtype = Dtype::kFloat32;
  std::string_view dtype_name;  // As PyTorch spells it: "float8_e5m2".
  std::span<const std::int64_t> sizes;
  std::string_view private_format;  // Such as "FRACTAL_NZ"; empty for a base format.
  bool on_host = false;             // A CPU tensor, such as a scalar or a list of lengths.
};

// An argument that is not a tensor. Booleans are integers; None and all else are std::monostate.
using Value = std::variant<std::monostate, std::int64_t, double, std::string_view>;

class Call {
 public:
  explicit Call(std::string_view name) : operation(name) {}

  // The first tensor of that name, or null if the call has none.
  const Tensor* tensor(std::string_view name) const {
    for (const Tensor& candidate : tensors) {
      if (candidate.name == name) return &candidate;
    }
    return nullptr;
  }

  void reserve(std::size_t arguments) {
    tensors.reserve(arguments);
    values_.reserve(arguments);
  }
  void add_value(std::string_view name, Value value) { values_.emplace_back(name, value); }
  Value value(std::string_view name) const {
    value_was_read_ = true;
    for (const auto& [candidate, value] : values_) {
      if (candidate == name) return value;
    }
    return {};
  }
  // If a rule looked at a value, another call with the same tensors may fare differently.
  bool value_was_read() const { return value_was_read_; }

  // "aten::add", "npu_rms_norm", "aclnnAdd" or "hccl::all_reduce".
  std::string_view operation;
  std::vector<Tensor> tensors;

 private:
  std::vector<std::pair<std::string_view, Value>> values_;
  mutable bool value_was_read_ = false;
};

}  // namespace softnpu::chips
