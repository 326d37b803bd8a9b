#include "kernels/simd/entry_points.h"

namespace softnpu::kernels {

#define SOFTNPU_ADDRESS(name) SOFTNPU_ISA::name,
extern const KernelTable SOFTNPU_KERNEL_TABLE = {SOFTNPU_FOR_EACH_KERNEL(SOFTNPU_ADDRESS)};

}  // namespace softnpu::kernels
