// Adds two vectors on the device, then sorts the sums into buckets, through the C API.
//
//   c++ add_and_bucketize.cpp $(softnpu info --cflags --libs) && ./a.out

#include <acl/acl.h>
#include <aclnnop/aclnn_add.h>
#include <aclnnop/aclnn_bucketize.h>

#include <cstdio>
#include <cstdlib>
#include <utility>
#include <vector>

namespace {

void check(int status) {
  if (status == ACL_SUCCESS) return;
  std::fprintf(stderr, "error %d: %s\n", status, aclGetRecentErrMsg());
  std::exit(1);
}

template <typename T>
class DeviceVector {
 public:
  DeviceVector(std::vector<T> values, aclDataType dtype) : host_(std::move(values)) {
    check(aclrtMalloc(&data_, bytes(), ACL_MEM_MALLOC_HUGE_FIRST));
    check(aclrtMemcpy(data_, bytes(), host_.data(), bytes(), ACL_MEMCPY_HOST_TO_DEVICE));
    const int64_t size = static_cast<int64_t>(host_.size());
    const int64_t stride = 1;
    tensor_ = aclCreateTensor(&size, 1, dtype, &stride, 0, ACL_FORMAT_ND, &size, 1, data_);
  }
  ~DeviceVector() {
    aclDestroyTensor(tensor_);
    aclrtFree(data_);
  }
  DeviceVector(const DeviceVector&) = delete;
  DeviceVector& operator=(const DeviceVector&) = delete;

  aclTensor* tensor() const { return tensor_; }
  const std::vector<T>& fetch() {
    check(aclrtMemcpy(host_.data(), bytes(), data_, bytes(), ACL_MEMCPY_DEVICE_TO_HOST));
    return host_;
  }

 private:
  size_t bytes() const { return host_.size() * sizeof(T); }

  std::vector<T> host_;
  void* data_ = nullptr;
  aclTensor* tensor_ = nullptr;
};

// Launches an operator whose GetWorkspaceSize call has succeeded.
void launch(decltype(&aclnnAdd) phase, uint64_t workspace_size, aclOpExecutor* executor,
            aclrtStream stream) {
  void* workspace = nullptr;
  if (workspace_size > 0) check(aclrtMalloc(&workspace, workspace_size, ACL_MEM_MALLOC_HUGE_FIRST));
  check(phase(workspace, workspace_size, executor, stream));
  check(aclrtSynchronizeStream(stream));
  if (workspace != nullptr) check(aclrtFree(workspace));
}

void compute(aclrtStream stream) {
  const DeviceVector<float> left({1, 2, 3, 4}, ACL_FLOAT);
  const DeviceVector<float> right({0, 5, 10, 20}, ACL_FLOAT);
  const DeviceVector<float> boundaries({10, 20, 30}, ACL_FLOAT);
  DeviceVector<float> sums(std::vector<float>(4), ACL_FLOAT);
  DeviceVector<int32_t> buckets(std::vector<int32_t>(4), ACL_INT32);
  float factor = 2;
  aclScalar* alpha = aclCreateScalar(&factor, ACL_FLOAT);

  uint64_t workspace_size = 0;
  aclOpExecutor* executor = nullptr;
  check(aclnnAddGetWorkspaceSize(left.tensor(), right.tensor(), alpha, sums.tensor(),
                                 &workspace_size, &executor));
  launch(aclnnAdd, workspace_size, executor, stream);
  check(aclDestroyScalar(alpha));
  check(aclnnBucketizeGetWorkspaceSize(sums.tensor(), boundaries.tensor(), /*out_int32=*/true,
                                       /*right=*/false, buckets.tensor(), &workspace_size,
                                       &executor));
  launch(aclnnBucketize, workspace_size, executor, stream);

  std::printf("%s\nsums:", aclrtGetSocName());
  for (const float sum : sums.fetch()) std::printf(" %g", sum);
  std::printf("\nbuckets:");
  for (const int32_t bucket : buckets.fetch()) std::printf(" %d", bucket);
  std::printf("\n");
}

}  // namespace

int main() {
  aclrtStream stream = nullptr;
  check(aclInit(nullptr));
  check(aclrtSetDevice(0));
  check(aclrtCreateStream(&stream));
  compute(stream);
  check(aclrtDestroyStream(stream));
  check(aclrtResetDevice(0));
  check(aclFinalize());
}
