#include "backend/tensors.h"

#include <ATen/EmptyTensor.h>
#include <ATen/native/Resize.h>
#include <ATen/native/ResizeCommon.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/util/strides.h>
#include <torch/library.h>

#include <algorithm>

#include "backend/format/relayout.h"
#include "backend/handles.h"
#include "backend/memory.h"

namespace softnpu {
namespace {

thread_local int shapes_only_scopes = 0;

Layout plain_layout(at::IntArrayRef sizes, at::ScalarType dtype) {
  return {.sizes = at::DimVector(sizes), .item_bytes = static_cast<int>(elementSize(dtype))};
}

at::Tensor tensor_on(c10::Storage storage, at::ScalarType dtype, c10::DispatchKeySet keys = {}) {
  return at::detail::make_tensor<c10::TensorImpl>(std::move(storage),
                                                  keys.add(c10::DispatchKey::PrivateUse1),
                                                  c10::scalarTypeToTypeMeta(dtype));
}

at::Tensor without_memory(Stream& stream, at::IntArrayRef sizes, at::IntArrayRef strides,
                          at::ScalarType dtype) {
  at::Tensor tensor = tensor_on(storage_on(stream, 0), dtype);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
  return tensor;
}

// torch.use_deterministic_algorithms and the checker each promise to fill uninitialised memory.
at::Tensor filled_if_promised(at::Tensor tensor) {
  poison(tensor.storage().data_ptr(), current_stream(tensor.device().index()));
  return fills_uninitialised_memory() ? at::native::fill_empty_deterministic_(tensor) : tensor;
}

at::Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides,
                         std::optional<at::ScalarType> dtype, std::optional<at::Layout> layout,
                         std::optional<at::Device> device, std::optional<bool> pin_memory) {
  at::detail::check_size_nonnegative(sizes);
  Stream& stream = stream_for_new_tensor(layout, device, pin_memory);
  const at::ScalarType type = c10::dtype_or_default(dtype);
  if (ShapesOnly::is_active()) return without_memory(stream, sizes, strides, type);
  return filled_if_promised(empty_on(stream, sizes, strides, type));
}

at::Tensor empty(at::IntArrayRef sizes, std::optional<at::ScalarType> dtype,
                 std::optional<at::Layout> layout, std::optional<at::Device> device,
                 std::optional<bool> pin_memory, std::optional<at::MemoryFormat> memory_format) {
  at::detail::check_size_nonnegative(sizes);
  const at::ScalarType type = c10::dtype_or_default(dtype);
  const std::size_t bytes = at::detail::computeStorageNbytesContiguous(sizes, elementSize(type));
  Stream& stream = stream_for_new_tensor(layout, device, pin_memory);
  const bool has_memory = !ShapesOnly::is_active();
  at::Tensor tensor = tensor_over(
      has_memory ? storage_on(stream, bytes, plain_layout(sizes, type)) : storage_on(stream, 0),
      sizes, type);
  if (memory_format) tensor.unsafeGetTensorImpl()->empty_tensor_restride(*memory_format);
  return has_memory ? filled_if_promised(std::move(tensor)) : tensor;
}

at::Tensor efficient_zeros(at::IntArrayRef sizes, std::optional<at::ScalarType> dtype,
                           std::optional<at::Layout> layout, std::optional<at::Device> device,
                           std::optional<bool> pin_memory) {
  at::Tensor tensor =
      tensor_on(storage_on(stream_for_new_tensor(layout, device, pin_memory), 0),
                c10::dtype_or_default(dtype), c10::DispatchKeySet(c10::DispatchKey::ZeroTensor));
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  return tensor;
}

const at::Tensor& resize(const at::Tensor& self, at::IntArrayRef sizes,
                         std::optional<at::MemoryFormat> memory_format) {
  at::detail::check_size_nonnegative(sizes);
  convert_to_base_format(*self.storage().unsafeGetStorageImpl());
  const bool same = sizes == self.sizes();
  const auto old_bytes = static_cast<std::int64_t>(self.storage().nbytes());
  set_view(self, sizes, same ? c10::DimVector(self.strides()) : c10::contiguous_strides(sizes),
           self.storage_offset());
  if (memory_format) {
    TORCH_CHECK(*memory_format != at::MemoryFormat::Preserve, "Unsupported memory format ",
                *memory_format);
    self.unsafeGetTensorImpl()->empty_tensor_restride(*memory_format);
  }
  return fills_uninitialised_memory() ? at::native::fill_resize_deterministic_(self, old_bytes)
                                      : self;
}

at::Tensor& set_storage(at::Tensor& self, at::Storage storage, std::int64_t offset,
                        at::IntArrayRef sizes, at::IntArrayRef strides) {
  at::detail::check_size_nonnegative(sizes);
  at::native::checkSetStorage(self, std::move(storage), offset, sizes, strides);
  set_view(self, sizes, strides.empty() ? c10::contiguous_strides(sizes) : c10::DimVector(strides),
           offset);
  return self;
}

at::Tensor& set_empty(at::Tensor& self) {
  return set_storage(self, storage_on(current_stream(self.device().index()), 0), 0, {0}, {});
}

void record_use(at::Tensor& self, c10::Stream stream) {
  record_stream(self.storage().data_ptr(), from_torch(stream));
}

// Without this, Module.to makes new parameters, which unties tied weights.
bool has_compatible_shallow_copy_type(const at::Tensor& self, const at::Tensor& from) {
  const auto is_plain = [](const at::Tensor& tensor) {
    return (tensor.is_cpu() || tensor.is_privateuseone()) && tensor.layout() == at::kStrided &&
           !tensor.is_quantized() && !tensor.is_nested() &&
           !tensor.unsafeGetTensorImpl()->is_python_dispatch();
  };
  return (is_plain(self) && is_plain(from)) ||
         self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

}  // namespace

ShapesOnly::ShapesOnly() {
  ++shapes_only_scopes;
}

ShapesOnly::~ShapesOnly() {
  --shapes_only_scopes;
}

bool ShapesOnly::is_active() {
  return shapes_only_scopes > 0;
}

bool fills_uninitialised_memory() {
  const at::Context& context = at::globalContext();
  return !ShapesOnly::is_active() && context.deterministicAlgorithms() &&
         context.deterministicFillUninitializedMemory();
}

Stream& stream_for_new_tensor(std::optional<at::Layout> layout, std::optional<at::Device> device,
                              std::optional<bool> pin_memory) {
  TORCH_CHECK(c10::layout_or_default(layout) == at::kStrided, "An NPU tensor cannot have layout ",
              *layout);
  TORCH_CHECK(!pin_memory.value_or(false), "Only dense CPU tensors can be pinned");
  return current_stream(resolve_device(device));
}

at::Tensor empty_on(Stream& stream, at::IntArrayRef sizes, at::IntArrayRef strides,
                    at::ScalarType dtype) {
  const std::size_t bytes = at::detail::computeStorageNbytes(sizes, strides, elementSize(dtype));
  at::Tensor tensor = tensor_on(storage_on(stream, bytes, plain_layout(sizes, dtype)), dtype);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
  return tensor;
}

at::Tensor view_like(const at::Tensor& like, c10::Storage storage) {
  at::Tensor view = tensor_on(std::move(storage), like.scalar_type());
  c10::TensorImpl& impl = *view.unsafeGetTensorImpl();
  impl.set_sizes_and_strides(like.sizes(), like.strides(), like.storage_offset());
  impl._set_conj(like.is_conj());
  impl._set_neg(like.is_neg());
  return view;
}

at::Tensor tensor_over(c10::Storage storage, at::IntArrayRef sizes, at::ScalarType dtype) {
  at::Tensor tensor = tensor_on(std::move(storage), dtype);
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  return tensor;
}

at::Tensor bytes_of(const c10::Storage& storage) {
  return tensor_over(storage, static_cast<std::int64_t>(storage.nbytes()), at::kByte);
}

void resize_storage(c10::StorageImpl& storage, std::size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  convert_to_base_format(storage);
  Stream& stream = current_stream(storage.device().index());
  c10::DataPtr moved = allocate_on(stream, bytes);
  poison(moved, stream);
  if (const std::size_t kept = std::min(bytes, storage.nbytes()); kept > 0) {
    record_stream(storage.data_ptr(), stream);
    launch_memcpy(stream, moved.get(), storage.data(), kept);
  }
  storage.set_data_ptr(std::move(moved));
  storage.set_nbytes(bytes);
}

void set_view(const at::Tensor& tensor, at::IntArrayRef sizes, at::IntArrayRef strides,
              std::int64_t offset) {
  // The storage first: if the device is full, the tensor stays as it was.
  const std::size_t bytes =
      at::detail::computeStorageNbytes(sizes, strides, tensor.itemsize(), offset);
  if (bytes > tensor.storage().nbytes() && !ShapesOnly::is_active()) {
    resize_storage(*tensor.storage().unsafeGetStorageImpl(), bytes);
  }
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", &empty);
  library.impl("empty_strided", &empty_strided);
  library.impl("_efficientzerotensor", &efficient_zeros);
  library.impl("resize_", &resize);
  library.impl("set_", &set_empty);
  library.impl("set_.source_Storage_storage_offset", &set_storage);
  library.impl("record_stream", &record_use);
  library.impl("_has_compatible_shallow_copy_type", &has_compatible_shallow_copy_type);

  // These touch no memory, so PyTorch's own serve any device.
  library.impl("set_.source_Storage", &at::native::set_);
  library.impl("set_.source_Tensor", &at::native::set_tensor_);
  library.impl("is_set_to", &at::native::is_set_to);
  library.impl("as_strided", &at::native::as_strided_tensorimpl);
  library.impl("view", &at::native::view);
  library.impl("_reshape_alias", &at::native::_reshape_alias);
  library.impl("unfold", &at::native::unfold);
  library.impl("view_as_real", &at::native::view_as_real);
  library.impl("view_as_complex", &at::native::view_as_complex);
}

}  // namespace softnpu
