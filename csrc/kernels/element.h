// The element types that kernels load and store. Arithmetic is in float32 unless stated otherwise.
#pragma once

#include <cstdint>

namespace softnpu::kernels {

using Index = std::int64_t;

enum class Element { kFloat16, kBFloat16, kFloat32, kInt8 };

struct Float16 {
  std::uint16_t bits;
};

struct BFloat16 {
  std::uint16_t bits;
};

}  // namespace softnpu::kernels
