// The entry points of one instruction set's kernels.
#pragma once

#include "kernels/matmul.h"

namespace softnpu::kernels {

struct KernelTable {
  void (*matmul)(const Matmul&);
};

}  // namespace softnpu::kernels
