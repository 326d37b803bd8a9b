// An operator's backward, which is one call of another operator.
#pragma once

#include <string>
#include <vector>

#include "ops/framework/binding.h"

namespace softnpu {

// A value of the forward call that its backward needs.
struct Saved {
  enum class Kind { kGradient, kResult, kArgument, kRequiresGrad };

  Kind kind;
  std::size_t result = 0;
  std::string_view argument;
};

// The incoming gradient of a result. A result whose gradient no parameter takes is a constant.
inline Saved gradient_of(std::size_t result) {
  return {.kind = Saved::Kind::kGradient, .result = result};
}

inline Saved result(std::size_t result) {
  return {.kind = Saved::Kind::kResult, .result = result};
}

inline Saved argument(std::string_view name) {
  return {.kind = Saved::Kind::kArgument, .argument = name};
}

inline Saved requires_grad(std::string_view name) {
  return {.kind = Saved::Kind::kRequiresGrad, .argument = name};
}

// Arguments, results and gradients may be tensors or lists of them. The import checks every name.
struct Backward {
  std::string calls;  // Such as "npu::npu_rms_norm_backward". Empty if there is no backward.
  // What its parameters are given. Any other parameter takes the forward's argument of the same
  // name, or else its default.
  std::vector<std::pair<std::string_view, Saved>> passes;
  // For each of its results, the argument whose gradient that is; "" discards the result.
  Names gives;
  // The backward raises if the forward was given one of these.
  Names unsupported;
};

}  // namespace softnpu
