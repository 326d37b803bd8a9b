#include "backend/bridge/dry_call.h"

#include <algorithm>

#include "backend/bridge/plan.h"
#include "backend/checking.h"
#include "backend/dry_run.h"
#include "runtime/pages.h"

namespace softnpu {
namespace {

// A kernel may hold its result and a sorted or widened copy of its input.
constexpr std::size_t kHostBytesForEachByte = 4;

std::size_t bytes_in(Values values) {
  std::size_t bytes = 0;
  for_all_tensors(values,
                  [&](const at::Tensor& tensor) { bytes += tensor.numel() * tensor.itemsize(); });
  return bytes;
}

bool returns_only_numbers(const Operator& op) {
  return op.written.empty() && std::ranges::none_of(op.schema().returns(), [](const auto& result) {
           return result.type()->kind() == c10::TypeKind::TensorType ||
                  result.type()->kind() == c10::TypeKind::ListType;
         });
}

bool is_mask(const at::Tensor& index) {
  return index.defined() && (index.scalar_type() == at::kBool || index.scalar_type() == at::kByte);
}

std::vector<at::Tensor> places_of(const at::Tensor& mask, const DeviceCall& call) {
  Launch launch(call.task_name, call.stream);
  launch.dry_run_notes()->runs = DryRunNotes::Runs::kAlways;
  const at::Tensor alias = launch.reads(mask);
  std::vector<at::Tensor> places;
  launch.run_and_wait([&] { places = alias.nonzero().unbind(1); });
  if (holds_made_up_data(mask)) log_made_up_shape(call.op.name);
  return places;
}

}  // namespace

void add_stand_ins(const DeviceCall& call, const BoundCall& bound, Values results, Launch& launch) {
  const Operator& op = call.op;
  DryRunNotes& notes = *launch.dry_run_notes();
  notes.overwrites = op.name == "aten::fill_" || op.name == "aten::zero_";
  if (op.name != "aten::topk" && op.name != "aten::sort") {
    if (!is_checking()) return;
    notes.when_skipped = [bound] {
      const HostScope scope;
      narrow_indexed(bound.op(), bound.aliases());
    };
    return;
  }
  const at::Tensor& input = call.arguments[0].toTensor();
  if (input.dim() == 0) return;
  const std::int64_t axis = call.arguments[op.argument_index("dim")].toInt();
  notes.when_skipped = [indices = launch.writes(results[1].toTensor()), axis,
                        choices = input.size(axis)] {
    const HostScope scope;
    fill_with_turns(indices, axis, choices);
  };
  // Among equal scores, topk would send every token to the same experts.
  if (op.name == "aten::topk" && input.is_floating_point())
    notes.after_made_up_input = notes.when_skipped;
}

std::optional<Stack> with_masks_as_indices(const DeviceCall& call) {
  if (call.op.name != "aten::index" && call.op.name != "aten::_index_put_impl_") return {};
  const at::Tensor& whole = call.arguments[0].toTensor();
  if (bytes_in(call.arguments.first(1)) <= DryRun::kLargestTensor) return {};

  c10::List<std::optional<at::Tensor>> indices;
  for (const c10::IValue& entry : call.arguments[1].toListRef()) {
    if (!entry.isTensor() || !is_mask(entry.toTensor())) {
      indices.push_back(entry.toOptional<at::Tensor>());
      continue;
    }
    const at::Tensor& mask = entry.toTensor();
    const std::size_t axes = mask.dim();
    // The CPU kernel words the error for a mask that does not fit.
    if (axes == 0 || indices.size() + axes > whole.sizes().size() ||
        whole.sizes().slice(indices.size(), axes) != mask.sizes()) {
      return {};
    }
    for (const at::Tensor& places : places_of(mask, call)) indices.push_back(places);
  }
  Stack arguments(call.arguments.begin(), call.arguments.end());
  arguments[1] = std::move(indices);
  return arguments;
}

void require_room_to_compute(const DeviceCall& call) {
  const std::size_t bytes = bytes_in(call.arguments);
  if (bytes <= DryRun::kLargestIndices || returns_only_numbers(call.op)) return;
  TORCH_CHECK(bytes <= available_host_memory() / kHostBytesForEachByte, "A dry run cannot skip ",
              call.op.name, ", since the shape of its result is only known once it has run, and ",
              "the host has too little memory to run it on ", format_size(bytes), ".");
}

void report_if_made_up(const DeviceCall& call) {
  if (!needs_data(call.op, call.arguments)) return;
  // Of what is indexed, only the masks decide the shape.
  const bool is_indexing = call.op.name == "aten::index" || call.op.name == "aten::masked_select" ||
                           call.op.name == "aten::_index_put_impl_";
  bool made_up = false;
  for_all_tensors(is_indexing ? call.arguments.subspan(1, 1) : call.arguments,
                  [&](const at::Tensor& tensor) { made_up |= holds_made_up_data(tensor); });
  if (made_up)
    (returns_only_numbers(call.op) ? log_made_up_value : log_made_up_shape)(call.op.name);
}

}  // namespace softnpu
