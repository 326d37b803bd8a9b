// What the race checker needs to know from PyTorch's side.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "backend/bridge/operator.h"
#include "runtime/access.h"

namespace softnpu {

// These accept device tensors and CPU ones.
Footprint footprint_of(const at::Tensor& tensor);
Access access_to(const at::Tensor& tensor, Access::Mode mode);

bool is_checking();

// CPU operators never reach a backend. This installs a RecordFunction callback, which reports those
// that use pinned tensors to the checker.
void watch_host_operators();
// Reports that the calling thread uses the tensor, if it is pinned.
void note_host_use(std::string_view operation, const at::Tensor& tensor, Access::Mode mode);

// A task's body calls this to say that it touched only part of `whole`, which it had declared: the
// view `piece`, shifted by each of the offsets, which count elements.
void touches_only(const at::Tensor& whole, Access::Mode mode, const at::Tensor& piece,
                  std::vector<std::int64_t> offsets);
// Calls touches_only for PyTorch's gathers and scatters, and does nothing for other operators. The
// kernel must have accepted these arguments already.
void narrow_indexed(const Operator& op, Values arguments);

}  // namespace softnpu
