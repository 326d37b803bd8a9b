// Making a node of autograd's graph, whose kind of pointer depends on the version.
#pragma once

#include <torch/csrc/autograd/function.h>

#include <memory>
#include <utility>

#include "compat/version.h"

namespace softnpu::compat {

template <typename Node, typename... Args>
auto make_node(Args&&... args) {
#if SOFTNPU_TORCH_AT_LEAST(2, 13)
  return c10::make_intrusive<Node>(std::forward<Args>(args)...);
#else
  return std::make_shared<Node>(std::forward<Args>(args)...);
#endif
}

}  // namespace softnpu::compat
