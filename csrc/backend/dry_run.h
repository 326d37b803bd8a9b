// What a dry run needs from PyTorch's side. runtime/dry_run.h explains dry runs.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

#include "runtime/runtime.h"

namespace softnpu {

inline bool is_dry_run() {
  return Runtime::get().scheduler().dry_run() != nullptr;
}

// False in a real run. The caller must have waited for the tasks that write the tensor.
bool holds_made_up_data(const at::Tensor& tensor);

// These put the calling thread's line into the report.
void log_made_up_value(std::string_view operation);
void log_made_up_shape(std::string_view operation);
// Also warns, once for each line, since the host's copy may end up in a file.
void report_made_up_copy();

void add_to_notes(DryRunNotes& notes, const at::Tensor& tensor);

// The rest write made-up data, in a task, to host aliases.

// Turns NaN and infinities into zeros, so that no check of the program takes them for an overflow.
void make_finite(const at::Tensor& values);
// Counts through the indices from 0 to `choices`, and starts again. Each run along `axis` then has
// distinct ones, and all are taken equally often, as by a router that balances its experts.
void fill_with_turns(const at::Tensor& indices, std::int64_t axis, std::int64_t choices);

}  // namespace softnpu
