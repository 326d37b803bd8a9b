#include "backend/launch.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <optional>

#include "backend/checking.h"
#include "backend/dry_run.h"
#include "backend/memory.h"
#include "compat/dtype_name.h"

namespace softnpu {
namespace {

using c10::DispatchKey;

// A storage can shrink under its tensors, and on the chip the kernel would then fault.
void check_within_storage(std::string_view name, const at::Tensor& tensor) {
  const std::size_t needed =
      tensor.is_contiguous()
          ? (tensor.storage_offset() + tensor.numel()) * tensor.itemsize()
          : at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(),
                                             tensor.storage_offset());
  if (needed > tensor.storage().nbytes()) {
    throw Error(ErrorCode::kBadPointer, name, ": a tensor of shape ", tensor.sizes(), " needs ",
                needed, " bytes of storage, but its storage has ", tensor.storage().nbytes(),
                ". Was the storage resized or freed?");
  }
}

at::Tensor snapshot(const at::Tensor& tensor) {
  if (tensor.dim() > 0 || tensor.is_conj() || tensor.is_neg() || tensor._is_zerotensor()) {
    const HostScope scope;
    return at::empty_like(tensor).copy_(tensor);
  }
  at::Tensor copy = at::detail::empty_cpu({}, tensor.scalar_type());
  std::memcpy(copy.mutable_data_ptr(), tensor.const_data_ptr(), tensor.itemsize());
  copy.unsafeGetTensorImpl()->set_wrapped_number(tensor.unsafeGetTensorImpl()->is_wrapped_number());
  return copy;
}

// What a failed allocation said, or nothing if the exception is of another kind.
std::optional<std::string> allocation_failure(const std::exception_ptr& exception) {
  try {
    if (exception) std::rethrow_exception(exception);
  } catch (const ArgumentError& error) {
    return allocation_failure(error.cause);
  } catch (const std::bad_alloc& error) {
    return error.what();
  } catch (const c10::Error& error) {
    // PyTorch's CPU allocator throws a plain c10::Error, so only its message tells.
    const std::size_t start = error.msg().find("DefaultCPUAllocator: ");
    if (start != std::string::npos) return error.msg().substr(start);
  } catch (const std::exception&) {
    return std::nullopt;
  }
  return std::nullopt;
}

}  // namespace

at::Tensor host_view(c10::Storage storage, const at::Tensor& like) {
  at::Tensor view = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(DispatchKey::CPU), like.dtype());
  c10::TensorImpl& impl = *view.unsafeGetTensorImpl();
  impl.set_sizes_and_strides(like.sizes(), like.strides(), like.storage_offset());
  if (like.is_conj()) impl._set_conj(true);
  if (like.is_neg()) impl._set_neg(true);
  return view;
}

Launch::Launch(std::string_view name, Stream& stream, TaskKind kind)
    : stream_(stream), task_{.name = name, .kind = kind} {
  task_.accesses.reserve(4);
  if (is_dry_run())
    task_.dry_run = std::make_shared<DryRunNotes>(
        DryRunNotes{.overwrites = kind == TaskKind::kCopy || kind == TaskKind::kFill});
}

Launch::Launch(std::string_view name, const at::Tensor& on, TaskKind kind)
    : Launch(name, current_stream(on.device().index()), kind) {}

at::Tensor Launch::writes(const at::Tensor& tensor) {
  return tensor.defined() ? alias(tensor, Access::Mode::kWrite) : tensor;
}

at::Tensor Launch::reads(const at::Tensor& tensor) {
  if (!tensor.defined()) return tensor;
  if (!tensor.is_cpu()) return alias(tensor, Access::Mode::kRead);
  if (is_checking()) note_host_use(task_.name, tensor, Access::Mode::kRead);
  return snapshot(tensor);
}

at::Tensor Launch::reads(const std::optional<at::Tensor>& tensor) {
  return tensor ? reads(*tensor) : at::Tensor();
}

at::Tensor Launch::borrows(const at::Tensor& tensor, Access::Mode mode) {
  record_stream(tensor.storage().data_ptr(), stream_);
  return alias(tensor, mode);
}

void Launch::rethrow_if_out_of_memory(std::string_view name) {
  const std::optional<std::string> failure = allocation_failure(std::current_exception());
  if (!failure) return;
  const std::string message =
      concat("NPU out of memory, error code is 207001. ", name,
             " could not allocate its results or its workspace (", *failure, ").");
  throw WorkspaceError(message, std::make_exception_ptr(c10::OutOfMemoryError(message, nullptr)));
}

void Launch::rethrow_for_stream(std::string_view name) {
  rethrow_if_out_of_memory(name);
  try {
    throw;
  } catch (const c10::OutOfMemoryError& error) {
    throw WorkspaceError(error.what_without_backtrace(), std::current_exception());
  } catch (const c10::Error& error) {
    throw std::runtime_error(error.what_without_backtrace());
  }
}

void Launch::keep_results_finite() {
  std::function<void()>& hook = task_.dry_run->after_made_up_input;
  hook = [earlier = std::move(hook), outputs = std::move(dry_run_outputs_)] {
    if (earlier) earlier();
    const HostScope scope;
    std::ranges::for_each(outputs, make_finite);
  };
}

const void* Launch::declare(const at::Tensor& tensor, Access::Mode mode) {
  if (task_.dry_run) add_to_notes(*task_.dry_run, tensor);
  if (Observers::want_tensors())
    task_.tensors.push_back({compat::dtype_name(tensor.scalar_type()), tensor.sizes().vec(), mode});
  c10::StorageImpl& storage = *tensor.storage().unsafeGetStorageImpl();
  // Asking for mutable data gives a copy-on-write storage its own memory.
  return mode == Access::Mode::kWrite ? storage.mutable_data() : storage.data();
}

const void* Launch::addresses(const at::Tensor& tensor, Access::Mode mode) {
  const void* start = declare(tensor, mode);
  if (start != nullptr) {
    Access& access = task_.accesses.emplace_back(access_at(tensor.storage().data_ptr()));
    access.footprint.start = untagged(start);
    access.mode = mode;
    if (task_.dry_run) task_.dry_run->addressed.push_back(access_to(tensor, mode));
  }
  return start;
}

void* Launch::pointer_to(const at::Tensor& tensor, Access::Mode mode) {
  declare(tensor, mode);
  check_within_storage(task_.name, tensor);
  return untagged(task_.accesses.emplace_back(access_to(tensor, mode)).footprint.start);
}

at::Tensor Launch::alias(const at::Tensor& tensor, Access::Mode mode) {
  c10::StorageImpl* storage = tensor.storage().unsafeGetStorageImpl();
  const bool writing = mode == Access::Mode::kWrite;
  std::byte* base = untagged(declare(tensor, mode));
  if (tensor.numel() > 0) {
    check_within_storage(task_.name, tensor);
    task_.accesses.push_back(access_to(tensor, mode));
  }

  c10::Storage host_storage;
  for (const Written& earlier : written_) {
    // A body that runs in run_and_wait may have resized the tensor since it was last declared.
    if (!earlier.tensor.is_alias_of(tensor) || earlier.alias.storage().data() != base ||
        earlier.alias.storage().nbytes() != storage->nbytes()) {
      continue;
    }
    if (earlier.tensor.is_same(tensor) && earlier.alias.sizes() == tensor.sizes() &&
        earlier.alias.strides() == tensor.strides()) {
      return earlier.alias;
    }
    host_storage = earlier.alias.storage();
  }
  if (!host_storage) {
    host_storage =
        c10::Storage(c10::Storage::use_byte_size_t(), storage->nbytes(),
                     c10::DataPtr(base, c10::kCPU), c10::GetCPUAllocator(), /*resizable=*/writing);
  }
  at::Tensor view = host_view(std::move(host_storage), tensor);
  if (writing && task_.dry_run) dry_run_outputs_.push_back(view);
  if (writing && written_.size() < kTrackedWrites) {
    written_.push_back({tensor, view});
  }
  return view;
}

}  // namespace softnpu
