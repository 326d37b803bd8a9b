/* The runtime: libascendcl.so. A function that returns an aclError returns ACL_SUCCESS or an error
 * code, whose cause aclGetRecentErrMsg then describes. A null stream means the default stream. */
#ifndef SOFTNPU_ACL_H
#define SOFTNPU_ACL_H

#include "acl_base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `config_path` must be null or empty. */
aclError aclInit(const char* config_path);
aclError aclFinalize(void);
/* Describes this thread's last error, or returns null. The text is valid until the next error. */
const char* aclGetRecentErrMsg(void);

/* Returns the chip's name, or null if SOFTNPU_SOC is not a known chip. */
const char* aclrtGetSocName(void);
aclError aclrtGetDeviceCount(uint32_t* count);
aclError aclrtSetDevice(int32_t device);
aclError aclrtGetDevice(int32_t* device);
/* Waits for the device, and leaves this thread with no current device. It frees no memory. */
aclError aclrtResetDevice(int32_t device);
aclError aclrtSynchronizeDevice(void);

/* On the chip the policy chooses a page size. Here all policies behave alike. */
typedef enum {
  ACL_MEM_MALLOC_HUGE_FIRST,
  ACL_MEM_MALLOC_HUGE_ONLY,
  ACL_MEM_MALLOC_NORMAL_ONLY,
  ACL_MEM_MALLOC_HUGE1G_ONLY
} aclrtMemMallocPolicy;

typedef enum { ACL_HBM_MEM = 1 } aclrtMemAttr;

typedef enum {
  ACL_MEMCPY_HOST_TO_HOST,
  ACL_MEMCPY_HOST_TO_DEVICE,
  ACL_MEMCPY_DEVICE_TO_HOST,
  ACL_MEMCPY_DEVICE_TO_DEVICE,
  ACL_MEMCPY_DEFAULT
} aclrtMemcpyKind;

aclError aclrtGetMemInfo(aclrtMemAttr attr, size_t* free_bytes, size_t* total_bytes);
aclError aclrtMalloc(void** address, size_t size, aclrtMemMallocPolicy policy);
aclError aclrtMallocAlign32(void** address, size_t size, aclrtMemMallocPolicy policy);
aclError aclrtFree(void* address);
aclError aclrtMallocHost(void** address, size_t size);
aclError aclrtFreeHost(void* address);
/* These two run immediately, without waiting for work that is queued on any stream. */
aclError aclrtMemcpy(void* dst, size_t dst_max, const void* src, size_t count,
                     aclrtMemcpyKind kind);
aclError aclrtMemset(void* dst, size_t dst_max, int32_t value, size_t count);
aclError aclrtMemcpyAsync(void* dst, size_t dst_max, const void* src, size_t count,
                          aclrtMemcpyKind kind, aclrtStream stream);
aclError aclrtMemsetAsync(void* dst, size_t dst_max, int32_t value, size_t count,
                          aclrtStream stream);

#define ACL_STREAM_FAST_LAUNCH 0x1u
#define ACL_STREAM_FAST_SYNC 0x2u

typedef enum { ACL_STREAM_STATUS_COMPLETE, ACL_STREAM_STATUS_NOT_READY } aclrtStreamStatus;

aclError aclrtCreateStream(aclrtStream* stream);
/* The priority and the flags tune the chip's speed, and change no result. */
aclError aclrtCreateStreamWithConfig(aclrtStream* stream, uint32_t priority, uint32_t flag);
/* Work that is already queued on the stream still runs. */
aclError aclrtDestroyStream(aclrtStream stream);
aclError aclrtSynchronizeStream(aclrtStream stream);
aclError aclrtStreamQuery(aclrtStream stream, aclrtStreamStatus* status);

#define ACL_EVENT_SYNC 0x1u
#define ACL_EVENT_CAPTURE_STREAM_PROGRESS 0x2u
#define ACL_EVENT_TIME_LINE 0x8u
#define ACL_EVENT_EXTERNAL 0x20u /* Not implemented. */
#define ACL_EVENT_IPC 0x40u      /* Not implemented. */

typedef enum {
  ACL_EVENT_RECORDED_STATUS_NOT_READY,
  ACL_EVENT_RECORDED_STATUS_COMPLETE
} aclrtEventRecordedStatus;

aclError aclrtCreateEvent(aclrtEvent* event);
aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t flag);
aclError aclrtCreateEventExWithFlag(aclrtEvent* event, uint32_t flag);
aclError aclrtDestroyEvent(aclrtEvent event);
aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream);
aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream);
aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event);
aclError aclrtSynchronizeEvent(aclrtEvent event);
aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus* status);
aclError aclrtEventElapsedTime(float* milliseconds, aclrtEvent start, aclrtEvent end);

#ifdef __cplusplus
}
#endif

#endif
