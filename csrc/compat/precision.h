// Reading torch.backends.mkldnn's precision for float32, which was first named by strings.
#pragma once

#include <ATen/Context.h>

#include <algorithm>
#include <array>

#include "compat/version.h"

namespace softnpu::compat {

// Whether the CPU's matrix products or convolutions may round float32 operands to fewer bits.
inline bool reduces_float32_precision() {
#if SOFTNPU_TORCH_AT_LEAST(2, 10)
  return std::ranges::any_of(
      std::array{at::Float32Op::MATMUL, at::Float32Op::CONV}, [](at::Float32Op op) {
        const auto precision = at::globalContext().float32Precision(at::Float32Backend::MKLDNN, op);
        return precision == at::Float32Precision::BF16 || precision == at::Float32Precision::TF32;
      });
#else
  return std::ranges::any_of(std::array{"matmul", "conv"}, [](const char* op) {
    const std::string precision = at::globalContext().float32Precision("mkldnn", op);
    return precision == "bf16" || precision == "tf32";
  });
#endif
}

}  // namespace softnpu::compat
