// One arithmetic operation on contiguous floats of one type, in float32 and rounded once.
#pragma once

#include "kernels/lanes.h"

namespace softnpu::kernels {

// It runs on the calling thread. `out` may be either operand, and overlaps nothing else.
struct Elementwise {
  Arithmetic operation = Arithmetic::kAdd;  // Not the minimum or the maximum.
  Element element = Element::kFloat32;
  Index count = 0;
  const void* left = nullptr;
  const void* right = nullptr;  // If null, `number` stands for each of its elements.
  float number = 0;
  void* out = nullptr;
};

void combine_elements(const Elementwise& call);

}  // namespace softnpu::kernels
