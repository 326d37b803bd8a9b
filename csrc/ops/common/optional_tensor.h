// ATen passes an absent tensor either as no value or as an undefined one.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

namespace softnpu {

using OptionalTensor = std::optional<at::Tensor>;

inline bool is_given(const OptionalTensor& tensor) {
  return tensor && tensor->defined();
}

}  // namespace softnpu
