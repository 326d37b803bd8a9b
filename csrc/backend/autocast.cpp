// torch.autocast("npu"). The vendor's lists are CUDA's, less a few operators.
// Source: Ascend/pytorch, torch_npu/csrc/aten/AutoCastOps.cpp.

#include <ATen/autocast_mode.h>
#include <torch/library.h>

#include <string>

#include "backend/bridge/values.h"
#include "backend/handles.h"

namespace softnpu {
namespace {

using at::autocast::CastPolicy;
using at::autocast::is_eligible;

bool vendor_casts(std::string_view name) {
  return name != "linalg_vecdot" && name != "rms_norm" && name != "vdot" &&
         name.find("upsample") == std::string_view::npos;
}

at::ScalarType widest_dtype(Values arguments) {
  at::ScalarType widest = at::autocast::get_autocast_dtype(kNpu);
  for_all_tensors(arguments, [&](const at::Tensor& tensor) {
    widest = at::autocast::prioritize(widest, tensor, kNpu);
  });
  return widest;
}

template <CastPolicy kPolicy>
void call_with_casts(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::DispatchKey::AutocastPrivateUse1);
  const std::span<c10::IValue> arguments = arguments_on(*stack, op.schema());
  const auto cast_all = [&](at::ScalarType dtype) {
    for (c10::IValue& argument : arguments) {
      argument = map_tensors(argument, [&](const at::Tensor& tensor) {
        return at::autocast::cached_cast(dtype, tensor, kNpu);
      });
    }
  };
  if constexpr (kPolicy == CastPolicy::lower_precision_fp) {
    cast_all(at::autocast::get_autocast_dtype(kNpu));
  } else if constexpr (kPolicy == CastPolicy::fp32) {
    cast_all(at::kFloat);
  } else if constexpr (kPolicy == CastPolicy::promote) {
    cast_all(widest_dtype(arguments));
  } else {
    c10::IValue& dtype = arguments[op.schema().argumentIndexWithName("dtype").value()];
    if (dtype.isNone() && is_eligible(arguments[0].toTensor(), kNpu)) dtype = at::kFloat;
  }
  op.callBoxed(stack);
}

template <CastPolicy kPolicy>
void add(torch::Library& library, const std::string& name, const std::string& overload = "") {
  if (!vendor_casts(name)) return;
  library.impl((overload.empty() ? name : name + "." + overload).c_str(),
               torch::CppFunction::makeFromBoxedFunction<&call_with_casts<kPolicy>>());
}

void refuse_binary_cross_entropy(const c10::OperatorHandle& /*op*/, torch::jit::Stack* /*stack*/) {
  TORCH_CHECK(false,
              "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to "
              "autocast: use binary_cross_entropy_with_logits or BCEWithLogitsLoss on the logits.");
}

}  // namespace

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFallthrough());
}

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, library) {
#define SOFTNPU_LOWER(name, ...) add<CastPolicy::lower_precision_fp>(library, #name, #__VA_ARGS__);
#define SOFTNPU_FLOAT(name, ...) add<CastPolicy::fp32>(library, #name, #__VA_ARGS__);
#define SOFTNPU_DTYPE(name, ...) add<CastPolicy::fp32_set_opt_dtype>(library, #name, #__VA_ARGS__);
#define SOFTNPU_WIDEST(name, ...) add<CastPolicy::promote>(library, #name, #__VA_ARGS__);
  AT_FORALL_LOWER_PRECISION_FP(SOFTNPU_LOWER)
  AT_FORALL_FP32(SOFTNPU_FLOAT)
  AT_FORALL_FP32_SET_OPT_DTYPE(SOFTNPU_DTYPE)
  AT_FORALL_PROMOTE(SOFTNPU_WIDEST)
  add<CastPolicy::fp32>(library, "norm", "Scalar");
  add<CastPolicy::fp32>(library, "norm", "ScalarOpt_dim");
  library.impl("binary_cross_entropy",
               torch::CppFunction::makeFromBoxedFunction<&refuse_binary_cross_entropy>());
}

}  // namespace softnpu
