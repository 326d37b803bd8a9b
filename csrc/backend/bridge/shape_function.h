// Shape functions: what an ATen operator returns, worked out from its arguments without their data.
// The ones written for softnpu are in ops/aten/shapes.
#pragma once

#include <ATen/DimVector.h>

#include <functional>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "backend/bridge/values.h"

namespace softnpu {

// The metadata of a tensor that is yet to be allocated.
struct Shape {
  static Shape contiguous(at::IntArrayRef sizes, at::ScalarType dtype,
                          at::MemoryFormat format = at::MemoryFormat::Contiguous);
  // What torch.empty_like gives: the tensor's sizes and order of axes, without gaps or repeats.
  static Shape like(const at::Tensor& tensor, std::optional<at::ScalarType> dtype = std::nullopt);

  at::ScalarType dtype;
  at::DimVector sizes;
  at::DimVector strides;
};

// One entry for each return value of an operator; empty if that value is an undefined tensor.
using Shapes = c10::SmallVector<std::optional<Shape>, 1>;

namespace detail {

template <typename Parameter>
Parameter unbox(const c10::IValue& value) {
  if constexpr (std::is_same_v<Parameter, c10::IValue>) {
    return value;
  } else if constexpr (std::is_same_v<Parameter, at::Tensor>) {
    return value.isNone() ? at::Tensor() : value.toTensor();
  } else if constexpr (std::is_same_v<Parameter, at::DimVector>) {
    return value.isNone() ? at::DimVector() : value.toDimVector();
  } else {
    return value.to<Parameter>();
  }
}

}  // namespace detail

// Registers a shape function. Define it at namespace scope.
//
// `overloads` are names such as "var.correction". A function for the functional overload serves
// the out= overload too. Its parameters are the operator's first arguments, as many as it needs.
// None arrives as an undefined tensor or an empty list of integers. It throws if the arguments are
// wrong whatever their data. For an in-place operator it only checks, and returns no shapes.
class ShapeFunction {
 public:
  using Boxed = std::function<Shapes(Values)>;

  template <typename... Parameters>
  ShapeFunction(std::initializer_list<const char*> overloads, Shapes (*function)(Parameters...)) {
    add(overloads, [function](Values arguments) {
      return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
        return function(detail::unbox<std::decay_t<Parameters>>(arguments[kIndex])...);
      }
      (std::index_sequence_for<Parameters...>());
    });
  }

  // Null if the overload has none.
  static const Boxed* find(const c10::OperatorName& overload);

 private:
  static void add(std::initializer_list<const char*> overloads, const Boxed& function);
};

}  // namespace softnpu
