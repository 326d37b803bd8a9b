#include "backend/bridge/synchronous_call.h"

#include <ATen/EmptyTensor.h>

#include <cstring>

#include "backend/bridge/bound_call.h"
#include "backend/bridge/dry_call.h"
#include "backend/memory.h"
#include "backend/tensors.h"

namespace softnpu {
namespace {

// Everything here runs in the task's body, where the stream is idle and its memory may be touched.

at::Tensor copy_to_device(const at::Tensor& value, Launch& launch) {
  TORCH_CHECK_NOT_IMPLEMENTED(
      value.layout() == at::kStrided && !value.is_quantized() && !value.is_nested(),
      "softnpu holds only dense tensors, and this operator gives a ", value.toString(), ".");
  const Shape shape = Shape::like(value);
  at::Tensor tensor = empty_on(launch.stream(), shape.sizes, shape.strides, shape.dtype);
  launch.writes(tensor).copy_(value);
  return tensor;
}

void grow_storage(const c10::Storage& storage, std::size_t bytes, Stream& stream) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  c10::DataPtr grown = allocate_on(stream, bytes);
  if (storage.nbytes() > 0) {
    std::memcpy(untagged(grown.get()), untagged(storage.data()), storage.nbytes());
  }
  storage.set_data_ptr_noswap(std::move(grown));
  storage.set_nbytes(bytes);
}

// Gives a written tensor the view and the values of its alias, if the kernel resized that.
void follow_alias(const at::Tensor& out, const at::Tensor& alias, Launch& launch) {
  const bool moved = alias.storage().data() != untagged(out.storage().data());
  if (!moved && alias.sizes() == out.sizes() && alias.strides() == out.strides() &&
      alias.storage_offset() == out.storage_offset() && alias.is_conj() == out.is_conj()) {
    return;
  }
  const std::size_t bytes = at::detail::computeStorageNbytes(
      alias.sizes(), alias.strides(), alias.itemsize(), alias.storage_offset());
  if (bytes > out.storage().nbytes()) grow_storage(out.storage(), bytes, launch.stream());
  set_view(out, alias.sizes(), alias.strides(), alias.storage_offset());
  out._set_conj(alias.is_conj());
  const at::Tensor resized = launch.writes(out);
  if (moved) resized.copy_(alias);
}

}  // namespace

Stack run_synchronously(const DeviceCall& call) {
  log_wait(call.op.name, "the host waits for the stream, since the result depends on its data.");
  Launch launch(call.task_name, call.stream);
  DryRunNotes* dry_run = launch.dry_run_notes();
  if (dry_run != nullptr) {
    require_room_to_compute(call);
    dry_run->runs = DryRunNotes::Runs::kAlways;
  }
  const BoundCall bound(call.op, call.arguments, CallConversions(call.op, call.arguments), launch);
  Stack results;
  launch.run_and_wait([&] {
    results = bound.run();
    for (const std::size_t index : call.op.written) {
      for_each_tensor_pair(call.arguments[index], bound.aliases()[index],
                           [&](const at::Tensor& out, const at::Tensor& alias) {
                             follow_alias(out, alias, launch);
                           });
    }
    for (std::size_t index = 0; index < results.size(); ++index) {
      const auto argument = call.op.returned[index];
      results[index] = argument ? call.arguments[*argument]
                                : map_tensors(results[index], [&](const at::Tensor& value) {
                                    return copy_to_device(value, launch);
                                  });
    }
  });
  if (dry_run != nullptr) report_if_made_up(call);
  return results;
}

}  // namespace softnpu
