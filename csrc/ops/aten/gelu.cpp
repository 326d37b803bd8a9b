// torch.nn.functional.gelu, which most chips compute with tanh whatever `approximate` says.

#include "backend/bridge/operator.h"
#include "chips/facts.h"
#include "runtime/runtime.h"

namespace softnpu {
namespace {

void choose_gelu_form(const Operator& op, std::span<c10::IValue> arguments) {
  c10::IValue& form = arguments[op.argument_index("approximate")];
  const bool always_tanh =
      !compatible_impl() && !Runtime::get().settings().chip.has(chips::kExactGelu);
  if (always_tanh && form.toStringView() == "none") form = "tanh";
}

const Adjust gelu({"gelu", "gelu_", "gelu_backward"}, {.prepare = choose_gelu_form});

}  // namespace
}  // namespace softnpu
