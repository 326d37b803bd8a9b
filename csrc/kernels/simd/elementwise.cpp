#include "kernels/simd/elements.h"
#include "kernels/simd/entry_points.h"

namespace softnpu::kernels::SOFTNPU_ISA {
namespace {

template <typename T, typename Function>
void combine_each(const Elementwise call, T* out, const Function& function) {
  const auto* left = static_cast<const T*>(call.left);
  const auto* right = static_cast<const T*>(call.right);
  for (Index at = 0; at < call.count; at += kLanes) {
    const Index count = call.count - at;
    const Vec second = right != nullptr ? load(right + at, count) : broadcast(call.number);
    store(out + at, function(load(left + at, count), second), count);
  }
}

}  // namespace

void combine_elements(const Elementwise& call) {
  with_floats(call.element, call.out, [&](auto* out) {
    switch (call.operation) {
      case Arithmetic::kAdd:
        return combine_each(call, out, [](Vec left, Vec right) { return left + right; });
      case Arithmetic::kSubtract:
        return combine_each(call, out, [](Vec left, Vec right) { return left - right; });
      case Arithmetic::kMultiply:
        return combine_each(call, out, [](Vec left, Vec right) { return left * right; });
      default:
        return combine_each(call, out, [](Vec left, Vec right) { return left / right; });
    }
  });
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
