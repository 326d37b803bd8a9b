// Choosing an element type at run time.
#pragma once

#include "kernels/simd/vec.h"

namespace softnpu::kernels::SOFTNPU_ISA {

// Calls body with `data` as a pointer to its floating-point element type.
template <typename Body>
[[gnu::always_inline]] inline void with_floats(Element element, void* data, const Body& body) {
  if (element == Element::kFloat16) {
    body(static_cast<Float16*>(data));
  } else if (element == Element::kBFloat16) {
    body(static_cast<BFloat16*>(data));
  } else {
    body(static_cast<float*>(data));
  }
}

// As above, but the element type may also be int8.
template <typename Body>
[[gnu::always_inline]] inline void with_elements(Element element, void* data, const Body& body) {
  if (element == Element::kInt8) {
    body(static_cast<std::int8_t*>(data));
  } else {
    with_floats(element, data, body);
  }
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
