/* y = x * rstd * gamma, where the float32 rstd = 1 / sqrt(mean(x^2) + epsilon) over gamma's axes.
 */
#ifndef SOFTNPU_ACLNN_RMS_NORM_H
#define SOFTNPU_ACLNN_RMS_NORM_H

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

aclnnStatus aclnnRmsNormGetWorkspaceSize(const aclTensor* x, const aclTensor* gamma, double epsilon,
                                         const aclTensor* y, const aclTensor* rstd,
                                         uint64_t* workspace_size, aclOpExecutor** executor);
aclnnStatus aclnnRmsNorm(void* workspace, uint64_t workspace_size, aclOpExecutor* executor,
                         aclrtStream stream);

#ifdef __cplusplus
}
#endif

#endif
