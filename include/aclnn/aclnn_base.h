/* Descriptors for operators: libopapi.so.
 *
 * An operator X has two phases. XGetWorkspaceSize checks the arguments and makes an executor, which
 * X launches once and frees. The descriptors may be destroyed in between. */
#ifndef SOFTNPU_ACLNN_BASE_H
#define SOFTNPU_ACLNN_BASE_H

#include "../acl/acl_base.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t aclnnStatus;
typedef struct aclTensor aclTensor;
typedef struct aclScalar aclScalar;
typedef struct aclOpExecutor aclOpExecutor;

#define ACLNN_SUCCESS 0
#define ACLNN_ERR_PARAM_NULLPTR 161001
#define ACLNN_ERR_PARAM_INVALID 161002

/* Strides and the offset count elements from `data`; null strides mean contiguous. Both functions
 * copy what they are given, and return null on an error. */
aclTensor* aclCreateTensor(const int64_t* view_dims, uint64_t view_ndim, aclDataType dtype,
                           const int64_t* strides, int64_t offset, aclFormat format,
                           const int64_t* storage_dims, uint64_t storage_ndim, void* data);
aclScalar* aclCreateScalar(void* value, aclDataType dtype);
aclnnStatus aclDestroyTensor(const aclTensor* tensor);
aclnnStatus aclDestroyScalar(const aclScalar* scalar);

#ifdef __cplusplus
}
#endif

#endif
