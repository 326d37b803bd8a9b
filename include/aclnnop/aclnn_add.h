/* out = self + alpha * other, broadcast. */
#ifndef SOFTNPU_ACLNN_ADD_H
#define SOFTNPU_ACLNN_ADD_H

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

aclnnStatus aclnnAddGetWorkspaceSize(const aclTensor* self, const aclTensor* other,
                                     const aclScalar* alpha, aclTensor* out,
                                     uint64_t* workspace_size, aclOpExecutor** executor);
aclnnStatus aclnnAdd(void* workspace, uint64_t workspace_size, aclOpExecutor* executor,
                     aclrtStream stream);

#ifdef __cplusplus
}
#endif

#endif
