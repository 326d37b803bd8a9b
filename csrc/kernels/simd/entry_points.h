// This instruction set's versions of the functions that csrc/kernels declares.
#pragma once

#include "kernels/kernel_table.h"

namespace softnpu::kernels::SOFTNPU_ISA {

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a function.
#define SOFTNPU_DECLARE(name) decltype(kernels::name) name;
SOFTNPU_FOR_EACH_KERNEL(SOFTNPU_DECLARE)
#undef SOFTNPU_DECLARE

}  // namespace softnpu::kernels::SOFTNPU_ISA
