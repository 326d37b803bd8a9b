// out = left + right. Integers wrap; 16-bit floats add in float32 and round once.
#pragma once

#include "kernels/element.h"

namespace softnpu::kernels {

// Adds one run of elements, on the calling thread.
struct Add {
  int integer_bytes = 0;  // The size of an integer element, or 0 for floats.
  Element element = Element::kFloat32;
  Index count = 0;
  char* const* data = nullptr;     // Out, left and right.
  const Index* strides = nullptr;  // In bytes.
};

void add(const Add& run);

}  // namespace softnpu::kernels
