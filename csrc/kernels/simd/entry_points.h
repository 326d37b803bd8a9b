// This instruction set's versions of the functions that csrc/kernels declares.
#pragma once

#include "kernels/kernel_table.h"

namespace softnpu::kernels::SOFTNPU_ISA {

void run_matmul(const Matmul& product);

}  // namespace softnpu::kernels::SOFTNPU_ISA
