#include "kernels/simd/entry_points.h"

namespace softnpu::kernels {

extern const KernelTable SOFTNPU_KERNEL_TABLE = {
    .matmul = SOFTNPU_ISA::run_matmul,
};

}  // namespace softnpu::kernels
