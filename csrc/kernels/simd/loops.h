// Small helpers for cutting work into pieces.
#pragma once

#include <type_traits>

#include "kernels/element.h"

namespace softnpu::kernels::SOFTNPU_ISA {

constexpr Index min(Index left, Index right) {
  return left < right ? left : right;
}

constexpr Index max(Index left, Index right) {
  return left < right ? right : left;
}

constexpr Index divide_up(Index count, Index unit) {
  return (count + unit - 1) / unit;
}

constexpr Index round_up(Index count, Index unit) {
  return divide_up(count, unit) * unit;
}

struct Range {
  Index begin;
  Index size;
};

// One of `parts` nearly equal pieces of [0, total), cut at multiples of `unit`.
constexpr Range piece(Index total, Index unit, Index parts, Index part) {
  const Index units = divide_up(total, unit);
  const Index begin = units * part / parts * unit;
  return {begin, min(total, units * (part + 1) / parts * unit) - begin};
}

// Calls body with min(count, kMost) as a compile-time constant, so that it can keep that many
// accumulators in registers.
template <int kMost, typename Body>
[[gnu::always_inline]] inline void with_count(Index count, const Body& body) {
  if constexpr (kMost > 1) {
    if (count < kMost) return with_count<kMost - 1>(count, body);
  }
  body(std::integral_constant<int, kMost>{});
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
