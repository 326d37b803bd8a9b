#include "acl/opapi/descriptors.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/from_blob.h>
#include <c10/util/strides.h>

#include <algorithm>
#include <map>

#include "acl/handles.h"
#include "backend/handles.h"
#include "backend/launch.h"
#include "backend/tensors.h"

namespace softnpu::acl {
namespace {

constexpr std::uint64_t kMaxDescribedDimensions = 64;

struct Description {
  at::DimVector sizes;
  at::DimVector strides;
  std::int64_t offset;
  aclDataType dtype;
  aclFormat format;
  void* data;
};

at::ScalarType to_torch(aclDataType dtype) {
  static const std::map<aclDataType, at::ScalarType> dtypes{{ACL_FLOAT, at::kFloat},
                                                            {ACL_FLOAT16, at::kHalf},
                                                            {ACL_BF16, at::kBFloat16},
                                                            {ACL_DOUBLE, at::kDouble},
                                                            {ACL_INT8, at::kChar},
                                                            {ACL_INT16, at::kShort},
                                                            {ACL_INT32, at::kInt},
                                                            {ACL_INT64, at::kLong},
                                                            {ACL_UINT8, at::kByte},
                                                            {ACL_UINT16, at::kUInt16},
                                                            {ACL_UINT32, at::kUInt32},
                                                            {ACL_UINT64, at::kUInt64},
                                                            {ACL_BOOL, at::kBool},
                                                            {ACL_COMPLEX64, at::kComplexFloat},
                                                            {ACL_COMPLEX128, at::kComplexDouble}};
  require(dtypes.contains(dtype), ACL_ERROR_UNSUPPORTED_DATA_TYPE,
          "No operator here takes the data type ", int{dtype}, ".");
  return dtypes.at(dtype);
}

bool is_plain(aclFormat format) {
  constexpr std::array kPlain{ACL_FORMAT_ND,   ACL_FORMAT_NCL,   ACL_FORMAT_NCHW, ACL_FORMAT_NHWC,
                              ACL_FORMAT_HWCN, ACL_FORMAT_NCDHW, ACL_FORMAT_NDHWC};
  return std::ranges::count(kPlain, format) > 0;
}

at::DimVector copied(const std::int64_t* numbers, std::uint64_t count, const char* name) {
  require(count <= kMaxDescribedDimensions && (numbers != nullptr || count == 0),
          ACLNN_ERR_PARAM_INVALID, name, " is null or too long.");
  require(std::all_of(numbers, numbers + count, [](std::int64_t number) { return number >= 0; }),
          ACLNN_ERR_PARAM_INVALID, name, " holds a negative number.");
  return {numbers, numbers + count};
}

}  // namespace

Operand tensor_of(const aclTensor* handle, std::string_view operation, const char* name) {
  require(handle != nullptr, ACLNN_ERR_PARAM_NULLPTR, name, " is null.");
  const auto described = Handles<Description>::get(handle, name);
  const auto& [sizes, strides, offset, dtype, format, data] = *described;
  require(is_plain(format), ACL_ERROR_FEATURE_UNSUPPORTED, "softnpu does not implement format ",
          int{format}, " for ", name, ".");
  const at::ScalarType type = to_torch(dtype);
  const std::size_t bytes =
      at::detail::computeStorageNbytes(sizes, strides, elementSize(type), offset);
  if (bytes > 0) {
    block_holding(data, bytes, name);
    require(device_of(data) != kHost, ACLNN_ERR_PARAM_INVALID, name,
            " points at host memory, not a device's.");
  }
  const c10::Storage storage(c10::Storage::use_byte_size_t(), bytes,
                             c10::DataPtr(data, npu_device(resolve_device(device_of(data)))));
  const at::Tensor tensor = tensor_over(storage, {0}, type);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
  return {tensor, operation, name};
}

at::Scalar scalar_of(const aclScalar* handle, const char* name) {
  require(handle != nullptr, ACLNN_ERR_PARAM_NULLPTR, name, " is null.");
  return *Handles<at::Scalar>::get(handle, name);
}

}  // namespace softnpu::acl

using namespace softnpu::acl;

// storage_dims is validated but not kept. Only private formats would need it, since a plain tensor
// is checked against the allocation that it points into.
aclTensor* aclCreateTensor(const int64_t* view_dims, uint64_t view_ndim, aclDataType dtype,
                           const int64_t* strides, int64_t offset, aclFormat format,
                           const int64_t* storage_dims, uint64_t storage_ndim, void* data) {
  void* handle = nullptr;
  guarded([&] {
    const at::DimVector sizes = copied(view_dims, view_ndim, "view_dims");
    copied(storage_dims, storage_ndim, "storage_dims");
    require(offset >= 0, ACLNN_ERR_PARAM_INVALID, "offset is negative.");
    handle = Handles<Description>::add({sizes,
                                        strides != nullptr ? copied(strides, view_ndim, "strides")
                                                           : c10::contiguous_strides(sizes),
                                        offset, dtype, format, data});
  });
  return static_cast<aclTensor*>(handle);
}

aclScalar* aclCreateScalar(void* value, aclDataType dtype) {
  void* handle = nullptr;
  guarded([&] {
    require(value != nullptr, ACLNN_ERR_PARAM_NULLPTR, "value is null.");
    const softnpu::HostScope scope;
    handle = Handles<at::Scalar>::add(at::from_blob(value, {}, to_torch(dtype)).item());
  });
  return static_cast<aclScalar*>(handle);
}

aclnnStatus aclDestroyTensor(const aclTensor* tensor) {
  return guarded([&] { Handles<Description>::take(tensor, "tensor"); });
}

aclnnStatus aclDestroyScalar(const aclScalar* scalar) {
  return guarded([&] { Handles<at::Scalar>::take(scalar, "scalar"); });
}
