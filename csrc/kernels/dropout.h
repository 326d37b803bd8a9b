// Which elements dropout keeps: a hash of a key and each element's number. So attention needs no
// stored mask, and its backward finds the same one.
#pragma once

#include "kernels/element.h"

namespace softnpu::kernels {

struct Dropout {
  float keep_probability = 1;
  std::uint64_t key = 0;
  const std::uint8_t* bits = nullptr;  // If given, these decide instead of the hash.
};

// Sets a bit, the lowest of each byte first, for each kept one of `count` elements. `bits` must be
// zeroed.
void write_dropout_bits(const Dropout& dropout, Index count, std::uint8_t* bits);

}  // namespace softnpu::kernels
