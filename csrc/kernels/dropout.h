// Which elements dropout keeps: a hash of a key and each element's number. So attention needs no
// stored mask, and its backward finds the same one.
#pragma once

#include "kernels/element.h"

namespace softnpu::kernels {

struct Dropout {
  float keep_probability = 1;
  std::uint64_t key = 0;
  const std::uint8_t* bits = nullptr;  // If given, a set bit keeps its element instead.
};

// Sets one bit for each of `count` elements that is kept, from the lowest bit of each byte up.
// `bits` must start as zeros.
void write_dropout_bits(const Dropout& dropout, Index count, std::uint8_t* bits);

}  // namespace softnpu::kernels
