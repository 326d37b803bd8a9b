/* torch.searchsorted, for a tensor and for a scalar. `sorter` may be null. */
#ifndef SOFTNPU_ACLNN_SEARCHSORTED_H
#define SOFTNPU_ACLNN_SEARCHSORTED_H

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

aclnnStatus aclnnSearchSortedGetWorkspaceSize(const aclTensor* sorted_sequence,
                                              const aclTensor* self, bool out_int32, bool right,
                                              const aclTensor* sorter, aclTensor* out,
                                              uint64_t* workspace_size, aclOpExecutor** executor);
aclnnStatus aclnnSearchSorted(void* workspace, uint64_t workspace_size, aclOpExecutor* executor,
                              aclrtStream stream);

aclnnStatus aclnnSearchSortedsGetWorkspaceSize(const aclTensor* sorted_sequence,
                                               const aclScalar* self, bool out_int32, bool right,
                                               const aclTensor* sorter, aclTensor* out,
                                               uint64_t* workspace_size, aclOpExecutor** executor);
aclnnStatus aclnnSearchSorteds(void* workspace, uint64_t workspace_size, aclOpExecutor* executor,
                               aclrtStream stream);

#ifdef __cplusplus
}
#endif

#endif
