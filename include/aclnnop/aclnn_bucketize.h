/* torch.bucketize. */
#ifndef SOFTNPU_ACLNN_BUCKETIZE_H
#define SOFTNPU_ACLNN_BUCKETIZE_H

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

aclnnStatus aclnnBucketizeGetWorkspaceSize(const aclTensor* self, const aclTensor* boundaries,
                                           bool out_int32, bool right, aclTensor* out,
                                           uint64_t* workspace_size, aclOpExecutor** executor);
aclnnStatus aclnnBucketize(void* workspace, uint64_t workspace_size, aclOpExecutor* executor,
                           aclrtStream stream);

#ifdef __cplusplus
}
#endif

#endif
