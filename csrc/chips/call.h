// A call as the rules see it: the operator and its arguments' dtypes and shapes, but no data. It
// borrows its texts and sizes from the real arguments.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

namespace softnpu::chips {

inline constexpr std::string_view kBaseFormat = "ND";

struct Tensor {
  std::string_view name;   // The argument's name in the schema, shared by the tensors of a list.
  std::string_view dtype;  // As PyTorch spells it: "float8_e5m2".
  std::span<const std::int64_t> sizes;
  std::span<const std::int64_t> strides;
  std::string_view format = kBaseFormat;  // Or a private one, such as "FRACTAL_NZ".
  std::int64_t itemsize = 0;
  bool is_contiguous = true;
  bool is_cpu = false;  // Such as a scalar, or a list of lengths.
  bool is_in_list = false;
};

// An argument that is neither a tensor nor None. Booleans are integers.
struct Attribute {
  std::string_view name;
  std::variant<std::int64_t, double, std::string_view, std::vector<std::int64_t>> value;
  bool is_scalar = false;  // A Scalar or a float, which often differs from one call to the next.
};

struct Call {
  explicit Call(std::string_view name) : operation(name) {}

  // "aten::add", "npu_rms_norm", "aclnnAdd" or "hccl::all_reduce".
  std::string_view operation;
  std::string_view overload;  // Such as "out"; empty for the unnamed one.
  std::vector<Tensor> tensors;
  std::vector<Attribute> attributes;
  bool is_captured = false;  // Known for standard operators alone.
  bool is_inner = false;     // Made by softnpu, as one step of a vendor's operator.
  // If a rule read a scalar, is_captured or is_inner, a call with the same plan may fare
  // differently.
  mutable bool may_vary = false;
};

}  // namespace softnpu::chips
