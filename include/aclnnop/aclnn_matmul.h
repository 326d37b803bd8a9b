/* torch.matmul. Only USE_FP16 changes a result: it rounds float32 operands first. */
#ifndef SOFTNPU_ACLNN_MATMUL_H
#define SOFTNPU_ACLNN_MATMUL_H

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
  KEEP_DTYPE = 0,
  ALLOW_FP32_DOWN_PRECISION = 1,
  USE_FP16 = 2,
  USE_HF32 = 3,
  FORCE_GRP_ACC_FOR_FP32 = 4,
  USE_FP32_ADD = 4
};

aclnnStatus aclnnMatmulGetWorkspaceSize(const aclTensor* self, const aclTensor* mat2,
                                        aclTensor* out, int8_t cube_math_type,
                                        uint64_t* workspace_size, aclOpExecutor** executor);
aclnnStatus aclnnMatmul(void* workspace, uint64_t workspace_size, aclOpExecutor* executor,
                        aclrtStream stream);

#ifdef __cplusplus
}
#endif

#endif
