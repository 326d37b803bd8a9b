#include "runtime/dry_run.h"

#include <algorithm>

#include "runtime/error.h"
#include "runtime/pages.h"
#include "runtime/task.h"

namespace softnpu {
namespace {

// A task with many small tensors, such as a collective, may total this many times the limit.
constexpr std::size_t kTensorsAtTheLimit = 16;
constexpr std::size_t kLimitDivisorOverBudget = 64;

bool is_written(const Access& access) {
  return access.mode == Access::Mode::kWrite;
}

template <typename Visit>
void for_each_access(const Task& task, const DryRunNotes& notes, const Visit& visit) {
  std::ranges::for_each(task.accesses, visit);
  std::ranges::for_each(notes.addressed, visit);
}

DryRunNotes notes_from_accesses(const Task& task) {
  DryRunNotes notes{.only_indices = false, .overwrites = true};
  for (const Access& access : task.accesses)
    notes.largest_tensor_bytes = std::max(notes.largest_tensor_bytes, access.footprint.bytes);
  return notes;
}

// Made-up data may well be invalid, as probabilities that sum to zero are. The task then counts as
// skipped. A bad argument and a mismatched collective are the program's own mistakes.
bool run_on_made_up_data(const Task& task) {
  try {
    task.body();
    return true;
  } catch (const ArgumentError&) {
    throw;
  } catch (const WorkspaceError&) {
    throw;
  } catch (const std::exception&) {
    if (task.kind == TaskKind::kCollective) throw;
    return false;
  }
}

// Returns whether the body wrote its outputs.
bool run_body(const Task& task, bool may_fail) {
  require_pages(task.accesses);
  require_pageable_memory(task.accesses);
  try {
    if (may_fail) return run_on_made_up_data(task);
    task.body();
    return true;
  } catch (const NothingReceived&) {
    return false;
  }
}

}  // namespace

void DryRun::run(const Task& task) {
  const DryRunNotes plain = task.dry_run ? DryRunNotes() : notes_from_accesses(task);
  const DryRunNotes& notes = task.dry_run ? *task.dry_run : plain;
  const bool has_made_up_input = reads_made_up(task, notes);
  const bool is_skipped = !should_run(task, notes);
  if (is_skipped) require_mapped(task.accesses);
  const bool computed =
      !is_skipped && run_body(task, has_made_up_input && notes.runs != DryRunNotes::Runs::kAlways);

  for_each_access(task, notes, [&](const Access& access) {
    if (!is_written(access) || !access.segment) return;
    const Footprint& footprint = access.footprint;
    // Between the rows of a strided view lies other data, so such a view keeps what it held.
    if (!computed && footprint.repeats.empty())
      zero_without_touching({untagged(footprint.start), footprint.bytes});
    note_write(access, computed, has_made_up_input || !computed);
  });
  if (is_skipped && notes.when_skipped) notes.when_skipped();
  if (computed && has_made_up_input && notes.after_made_up_input) notes.after_made_up_input();
}

bool DryRun::is_made_up(const Access& access) {
  const Footprint& footprint = access.footprint;
  const std::lock_guard lock(mutex_);
  return access.allocation &&
         access.allocation->made_up.overlaps(footprint.start, footprint.start + footprint.extent());
}

void DryRun::allocation_freed(Allocation& allocation) {
  const std::lock_guard lock(mutex_);
  computed_bytes_ -= allocation.computed_bytes.value_or(0);
  allocation.computed_bytes.reset();
}

bool DryRun::should_run(const Task& task, const DryRunNotes& notes) {
  if (notes.runs != DryRunNotes::Runs::kIfSmall) return notes.runs == DryRunNotes::Runs::kAlways;
  const auto writes_pageable = [](const Access& access) {
    return is_written(access) && !access.segment;
  };
  if (std::ranges::any_of(task.accesses, writes_pageable)) return true;
  std::size_t limit = notes.only_indices ? kLargestIndices : kLargestTensor;
  const std::lock_guard lock(mutex_);
  if (computed_bytes_ > kComputedBytesBudget) limit /= kLimitDivisorOverBudget;
  return notes.largest_tensor_bytes <= limit && notes.total_bytes <= kTensorsAtTheLimit * limit;
}

// An in-place operator declares the tensor that it changes as written, and reads it too.
bool DryRun::reads_made_up(const Task& task, const DryRunNotes& notes) {
  bool found = false;
  for_each_access(task, notes, [&](const Access& access) {
    found = found || (!(notes.overwrites && is_written(access)) && is_made_up(access));
  });
  return found;
}

void DryRun::note_write(const Access& access, bool computed, bool made_up) {
  if (!access.allocation) return;
  Allocation& allocation = *access.allocation;
  const Footprint& footprint = access.footprint;
  const auto extent = static_cast<std::size_t>(footprint.extent());
  const std::lock_guard lock(mutex_);
  if (made_up) {
    allocation.made_up.add(footprint.start, footprint.start + extent);
  } else if (footprint.repeats.empty()) {
    allocation.made_up.remove(footprint.start, footprint.start + extent);
  }
  if (computed && allocation.computed_bytes && footprint.bytes > *allocation.computed_bytes) {
    computed_bytes_ += footprint.bytes - *allocation.computed_bytes;
    allocation.computed_bytes = footprint.bytes;
  }
}

}  // namespace softnpu
