#include "backend/format/storage.h"

#include <typeinfo>

#include "backend/handles.h"
#include "backend/memory.h"

namespace softnpu {
namespace {

struct DeviceStorage final : c10::StorageImpl {
  using StorageImpl::StorageImpl;
  Layout layout;
  LoadStep load_step = LoadStep::kNone;
};

c10::Storage make_storage(std::size_t bytes, c10::DataPtr data, bool resizable, Layout layout) {
  auto storage = c10::make_intrusive<DeviceStorage>(
      c10::StorageImpl::use_byte_size_t(), bytes, std::move(data), &device_allocator(), resizable);
  storage->layout = std::move(layout);
  return {std::move(storage)};
}

// NOLINTBEGIN(performance-unnecessary-value-param): PyTorch fixes the signature.
c10::intrusive_ptr<c10::StorageImpl> create(c10::StorageImpl::use_byte_size_t tag,
                                            c10::SymInt bytes, c10::DataPtr data,
                                            c10::Allocator* allocator, bool resizable) {
  if (!data && allocator != nullptr) data = allocator->allocate(bytes.expect_int());
  return c10::make_intrusive<DeviceStorage>(tag, bytes, std::move(data), allocator, resizable);
}
// NOLINTEND(performance-unnecessary-value-param)

const Layout* stored_layout(const at::Tensor& tensor) {
  if (!tensor.is_privateuseone() || !tensor.has_storage()) return nullptr;
  return layout_in(*tensor.storage().unsafeGetStorageImpl());
}

}  // namespace

void install_storage() {
  c10::SetStorageImplCreate(kNpu, &create);
}

c10::Storage storage_on(Stream& stream, std::size_t bytes, Layout layout) {
  return make_storage(bytes, allocate_on(stream, bytes), /*resizable=*/true, std::move(layout));
}

c10::Storage weak_alias(const c10::Storage& storage) {
  const Layout* layout = layout_in(*storage.unsafeGetStorageImpl());
  return make_storage(storage.nbytes(), weak_pointer_to(storage.mutable_data_ptr()),
                      /*resizable=*/false, layout != nullptr ? *layout : Layout{});
}

Layout* layout_in(c10::StorageImpl& storage) {
  if (typeid(storage) != typeid(DeviceStorage)) return nullptr;
  return &static_cast<DeviceStorage&>(storage).layout;
}

LoadStep* load_step_in(c10::StorageImpl& storage) {
  if (typeid(storage) != typeid(DeviceStorage)) return nullptr;
  return &static_cast<DeviceStorage&>(storage).load_step;
}

Layout layout_of(const at::Tensor& tensor) {
  const Layout* stored = stored_layout(tensor);
  if (stored != nullptr && is_private(stored->format)) return *stored;
  const bool fits = stored != nullptr && stored->item_bytes == tensor.element_size() &&
                    stored->logical_bytes() == tensor.storage().nbytes();
  const at::IntArrayRef sizes = fits ? stored->sizes : tensor.sizes();
  const bool labelled = stored != nullptr && stored->format != Format::kUnset;
  return Layout::of(labelled ? stored->format : format_at_rank(Format::kUnset, sizes.size()), sizes,
                    tensor.element_size());
}

Format format_of(const at::Tensor& tensor) {
  return layout_of(tensor).format;
}

bool has_private_format(const at::Tensor& tensor) {
  const Layout* layout = stored_layout(tensor);
  return layout != nullptr && layout->run != 0;
}

bool is_packed(const at::Tensor& tensor) {
  const Layout* layout = stored_layout(tensor);
  return layout != nullptr && layout->is_packed();
}

}  // namespace softnpu
