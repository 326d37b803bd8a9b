// What the race checker needs to know from PyTorch's side.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "backend/bridge/operator.h"
#include "runtime/access.h"

namespace softnpu {

// Of a device tensor or a CPU one.
Footprint footprint_of(const at::Tensor& tensor);
Access access_to(const at::Tensor& tensor, Access::Mode mode);

bool is_checking();

// CPU operators never reach a backend, so from now on the checker is shown those on pinned tensors.
void watch_host_operators();
void note_host_use(std::string_view operation, const at::Tensor& tensor, Access::Mode mode);

// In a task's body: of the alias `whole`, it touches only `piece`, moved by each of these numbers
// of elements.
void touches_only(const at::Tensor& whole, Access::Mode mode, const at::Tensor& piece,
                  std::vector<std::int64_t> offsets);
// Does that for PyTorch's gathers and scatters, once the call has succeeded.
void narrow_indexed(const Operator& op, Values arguments);

}  // namespace softnpu
