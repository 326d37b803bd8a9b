#include "backend/bridge/arithmetic_call.h"

#include <algorithm>
#include <array>

#include "kernels/elementwise.h"

namespace softnpu {
namespace {

using kernels::Arithmetic;

// Above this, PyTorch's kernel uses several threads.
constexpr std::int64_t kMostElements = 32768;

constexpr auto kOperations = std::to_array<std::pair<std::string_view, Arithmetic>>({
    {"aten::add", Arithmetic::kAdd},
    {"aten::add_", Arithmetic::kAdd},
    {"aten::sub", Arithmetic::kSubtract},
    {"aten::sub_", Arithmetic::kSubtract},
    {"aten::mul", Arithmetic::kMultiply},
    {"aten::mul_", Arithmetic::kMultiply},
    {"aten::div", Arithmetic::kDivide},
    {"aten::div_", Arithmetic::kDivide},
});

std::optional<kernels::Element> float_element(at::ScalarType dtype) {
  if (dtype == at::kHalf) return kernels::Element::kFloat16;
  if (dtype == at::kBFloat16) return kernels::Element::kBFloat16;
  return dtype == at::kFloat ? std::optional(kernels::Element::kFloat32) : std::nullopt;
}

}  // namespace

std::optional<Arithmetic> plain_arithmetic(const Operator& op, Values arguments) {
  const auto* found =
      std::ranges::find_if(kOperations, [&](const auto& one) { return one.first == op.name; });
  if (found == kOperations.end() || op.schema().overload_name() != "Tensor") return std::nullopt;
  const at::Tensor& left = arguments[0].toTensor();
  const at::Tensor& right = arguments[1].toTensor();
  const auto is_plain = [&](const at::Tensor& tensor) {
    return tensor.is_privateuseone() && tensor.is_contiguous() && !tensor.is_neg() &&
           tensor.scalar_type() == left.scalar_type() && tensor.sizes() == left.sizes();
  };
  // The CPU rounds a number to 16 bits before it adds it, but not before it multiplies by it.
  const bool takes_number = left.scalar_type() == at::kFloat || arguments.size() == 2;
  const bool is_number = right.unsafeGetTensorImpl()->is_wrapped_number() &&
                         (right.scalar_type() == at::kDouble || right.scalar_type() == at::kLong);
  if (!float_element(left.scalar_type()) || left.numel() == 0 || left.numel() > kMostElements ||
      !is_plain(left) || !(is_plain(right) || (takes_number && is_number && right.is_cpu()))) {
    return std::nullopt;
  }
  return found->second;
}

bool try_launch_arithmetic(Arithmetic operation, Values arguments, const at::Tensor& out,
                           Launch& launch) {
  if (arguments.size() > 2 &&
      (arguments[2].toScalar().isBoolean() || !arguments[2].toScalar().equal(1)))
    return false;
  if (flushes_denormals()) return false;
  const at::Tensor& right = arguments[1].toTensor();
  kernels::Elementwise call{.operation = operation,
                            .element = float_element(out.scalar_type()).value(),
                            .count = out.numel(),
                            .out = launch.pointer_to(out, Access::Mode::kWrite)};
  const at::Tensor& left = arguments[0].toTensor();
  call.left = left.is_same(out) ? call.out : launch.pointer_to(left, Access::Mode::kRead);
  if (!right.is_cpu()) {
    call.right = launch.pointer_to(right, Access::Mode::kRead);
  } else if (right.scalar_type() == at::kDouble) {
    call.number = static_cast<float>(*right.const_data_ptr<double>());
  } else {
    call.number = static_cast<float>(*right.const_data_ptr<std::int64_t>());
  }
  launch.run_without_pytorch([call] { kernels::combine_elements(call); });
  return true;
}

}  // namespace softnpu
