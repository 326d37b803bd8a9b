// For each value, how many of the sorted boundaries come before it.
#pragma once

#include "kernels/element.h"

namespace softnpu::kernels {

struct Bucketize {
  enum class Key { kFloat32, kFloat64, kInt32, kInt64 };

  Key key = Key::kFloat32;  // The type of both values and boundaries.
  const void* values = nullptr;
  Index count = 0;
  const void* boundaries = nullptr;
  Index boundary_count = 0;  // Below 2^30.
  // Whether a boundary that equals a value comes before it. A NaN value comes after all.
  bool right = false;
  void* out = nullptr;
  bool out_is_int32 = false;  // Or int64.
};

void bucketize(const Bucketize& search);

}  // namespace softnpu::kernels
