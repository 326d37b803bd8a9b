// Copies to, from and between devices, with any change of dtype or strides.

#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/_lazy_clone_native.h>
#include <ATen/ops/_to_copy_native.h>
#include <ATen/ops/clone_native.h>
#include <torch/library.h>

#include "backend/dry_run.h"
#include "backend/format/relayout.h"
#include "backend/launch.h"
#include "backend/memory.h"
#include "backend/rules.h"
#include "backend/tensors.h"
#include "runtime/capture.h"
#include "runtime/event.h"
#include "runtime/host_heap.h"

namespace softnpu {
namespace {

// Makes later work on `second` wait for the work that is already on `first`.
void order(Stream& first, Stream& second) {
  Event event(Runtime::get().scheduler());
  event.record(first);
  event.make_wait(second);
}

auto copier(at::Tensor target, at::Tensor source) {
  // The CPU cannot copy float4 in torch 2.9.
  if (target.scalar_type() == at::kFloat4_e2m1fn_x2 && source.dtype() == target.dtype()) {
    target = target.view(at::kByte);
    source = source.view(at::kByte);
  }
  return [target = std::move(target), source = std::move(source)] { target.copy_(source); };
}

// A copy between two devices waits for earlier work on both, and later work on both waits for it.
void copy_on_devices(const at::Tensor& target, const at::Tensor& source) {
  // Only a copy that converts or gathers elements runs a kernel. Moving bytes always works.
  const bool gathers_many_dimensions = target.sizes().size() > chips::kMaxDimensions &&
                                       !(target.is_contiguous() && source.is_contiguous());
  if (target.dtype() != source.dtype() || gathers_many_dimensions) {
    chips::Call call("aten::copy_");
    add_tensor(call, "src", source);
    add_tensor(call, "self", target);
    check_call(call);
  }
  Launch launch("CopyDeviceToDevice", source, TaskKind::kCopy);
  Stream& receiver = current_stream(target.device().index());
  const bool crosses = &receiver != &launch.stream();
  if (crosses) order(receiver, launch.stream());
  at::Tensor to = launch.writes(target);
  launch.run(copier(std::move(to), launch.reads(source)));
  if (crosses) order(launch.stream(), receiver);
}

void copy_to_device(const at::Tensor& target, const at::Tensor& source, bool non_blocking) {
  Launch launch("CopyHostToDevice", target, TaskKind::kCopy);
  at::Tensor to = launch.writes(target);
  if (!non_blocking) {
    Capture::check_blocking_copy(&launch.stream());
    launch.run_and_wait(copier(std::move(to), launch.borrows(source, Access::Mode::kRead)));
  } else if (is_pinned(source.storage().data())) {
    launch.run(copier(std::move(to), launch.borrows(source, Access::Mode::kRead)));
  } else {
    launch.run(copier(std::move(to), launch.reads(source)));
  }
  trim_host_heap_after_upload();
}

void copy_to_host(const at::Tensor& target, const at::Tensor& source, bool non_blocking) {
  Launch launch("CopyDeviceToHost", source, TaskKind::kCopy);
  at::Tensor to = launch.borrows(target, Access::Mode::kWrite);
  auto body = copier(std::move(to), launch.reads(source));
  if (non_blocking && is_pinned(target.storage().data())) {
    launch.run(std::move(body));
  } else {
    Capture::check_blocking_copy(&launch.stream());
    log_wait("aten::copy_", "the host waits for the stream, to copy a tensor from the device.");
    launch.run_and_wait(body);
  }
  if (holds_made_up_data(source)) report_made_up_copy();
}

// The CPU kernel makes these checks too, but only when the task runs, too late to raise at the
// call.
void check_copy(const at::Tensor& target, const at::Tensor& source) {
  for (const at::Tensor* tensor : {&target, &source}) {
    TORCH_CHECK(tensor->is_cpu() || tensor->is_privateuseone(), "Cannot copy between npu and ",
                tensor->device(), " directly: go through the CPU.");
  }
  if (source.sizes() != target.sizes()) {
    const at::DimVector sizes = at::infer_size_dimvector(target.sizes(), source.sizes());
    TORCH_CHECK(target.sizes() == at::IntArrayRef(sizes), "output with shape ", target.sizes(),
                " doesn't match the broadcast shape ", at::IntArrayRef(sizes));
  }
  at::assert_no_internal_overlap(target);
  at::assert_no_partial_overlap(target, source);
}

// Copies between tensors whose storages are not packed.
void copy_plain(const at::Tensor& target, const at::Tensor& source, bool non_blocking) {
  if (source.is_cpu()) {
    copy_to_device(target, source, non_blocking);
  } else if (target.is_cpu()) {
    copy_to_host(target, source, non_blocking);
  } else {
    copy_on_devices(target, source);
  }
}

// Whether the tensor is exactly the one that its storage's layout describes, and no other view.
bool spans_its_storage(const at::Tensor& tensor) {
  return tensor.is_contiguous() && tensor.storage_offset() == 0 && !tensor.is_conj() &&
         !tensor.is_neg() && tensor.sizes().equals(layout_of(tensor).sizes) &&
         tensor.element_size() == layout_of(tensor).item_bytes;
}

// Source: Ascend/pytorch, torch_npu/csrc/aten/ops/op_api/CopyKernelOpApi.cpp.
void copy_with_formats(const at::Tensor& target, const at::Tensor& source, bool non_blocking) {
  const bool same_layout = target.device() == source.device() && target.dtype() == source.dtype() &&
                           spans_its_storage(target) && spans_its_storage(source) &&
                           layout_of(target) == layout_of(source);
  if (!target.is_cpu() && !(same_layout && current_chip().has(chips::kAclop))) {
    require_aclop("A copy", has_private_format(target) ? target : source);
  }
  if (same_layout)
    return copy_plain(bytes_of(target.storage()), bytes_of(source.storage()), non_blocking);
  PlainViews views;
  const at::Tensor from = views.reads(source);
  copy_plain(views.overwrites(target), from, non_blocking);
  views.pack_written();
}

at::Tensor copy_from(const at::Tensor& source, const at::Tensor& target, bool non_blocking) {
  // Some of PyTorch's shape functions, such as pow's, convert an input that they never read.
  if (ShapesOnly::is_active()) return target;
  check_copy(target, source);
  if (target.numel() == 0) return target;
  const bool formats = has_private_format(target) || has_private_format(source);
  (formats ? copy_with_formats : copy_plain)(target, source, non_blocking);
  return target;
}

at::Tensor clone(const at::Tensor& self, std::optional<at::MemoryFormat> memory_format) {
  const bool keeps_format = has_private_format(self) && spans_its_storage(self) &&
                            memory_format != at::MemoryFormat::ChannelsLast &&
                            memory_format != at::MemoryFormat::ChannelsLast3d;
  return keeps_format ? view_like(self, clone_storage(self.storage()))
                      : at::native::clone(self, memory_format);
}

// PyTorch's copy-on-write storage would not know the layout, so a private format is copied at once.
at::Tensor lazy_clone(const at::Tensor& self) {
  return has_private_format(self) ? view_like(self, clone_storage(self.storage()))
                                  : at::native::_lazy_clone(self);
}

at::Tensor copy_from_and_resize(const at::Tensor& source, const at::Tensor& target) {
  return copy_from(source, target.resize_(source.sizes()), /*non_blocking=*/false);
}

// Upstream turns a cast that names only float64 into one to float32. Source: Ascend/pytorch,
// torch_npu/csrc/aten/common/ToKernelNpu.cpp.
at::Tensor to_copy(const at::Tensor& self, std::optional<at::ScalarType> dtype,
                   std::optional<at::Layout> layout, std::optional<at::Device> device,
                   std::optional<bool> pin_memory, bool non_blocking,
                   std::optional<at::MemoryFormat> memory_format) {
  check_memory_format("aten::_to_copy", memory_format);
  if (dtype == at::kDouble && self.scalar_type() != at::kDouble && !device && !layout) {
    TORCH_WARN_ONCE("Device do not support double dtype now, so this cast gives float32.");
    dtype = at::kFloat;
  }
  return at::native::_to_copy(self, dtype, layout, device, pin_memory, non_blocking, memory_format);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("_copy_from", &copy_from);
  library.impl("_copy_from_and_resize", &copy_from_and_resize);
  library.impl("clone", &clone);
  library.impl("_lazy_clone", &lazy_clone);
  library.impl("_to_copy", &to_copy);
}

// PyTorch materialises a conjugate or negative view by copying it, so the copy must accept such
// views as they are.
TORCH_LIBRARY_IMPL(aten, Conjugate, library) {
  library.impl("_copy_from", torch::CppFunction::makeFallthrough());
}

TORCH_LIBRARY_IMPL(aten, Negative, library) {
  library.impl("_copy_from", torch::CppFunction::makeFallthrough());
}

}  // namespace softnpu
