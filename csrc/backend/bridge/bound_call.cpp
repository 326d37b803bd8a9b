#include "backend/bridge/bound_call.h"

#include <ATen/Context.h>

#include "backend/checking.h"

namespace softnpu {
namespace {

// Where the alias of an out= argument lay before the kernel ran. Some kernels restride an output.
// Others, the losses among them, grow it to use it as scratch space and shrink it again.
class OutPlacement {
 public:
  explicit OutPlacement(const at::Tensor& alias)
      : alias_(&alias),
        memory_(alias.storage().mutable_data()),
        bytes_(alias.storage().nbytes()),
        sizes_(alias.sizes()),
        strides_(alias.strides()),
        offset_(alias.storage_offset()),
        conjugate_(alias.is_conj()) {}

  // The result, copied aside, if the kernel did not leave it in place. Otherwise undefined.
  at::Tensor displaced_result() const {
    const bool in_place = alias_->storage().data() == memory_ && alias_->sizes().equals(sizes_) &&
                          alias_->strides().equals(strides_) &&
                          alias_->storage_offset() == offset_ && alias_->is_conj() == conjugate_;
    return in_place ? at::Tensor() : alias_->clone();
  }

  void restore() const {
    alias_->storage().set_data_ptr_noswap({memory_, c10::kCPU});
    alias_->storage().set_nbytes(bytes_);
    alias_->unsafeGetTensorImpl()->set_sizes_and_strides(sizes_, strides_, offset_);
    alias_->_set_conj(conjugate_);
  }

  const at::Tensor& alias() const { return *alias_; }

 private:
  const at::Tensor* alias_;
  void* memory_;
  std::size_t bytes_;
  at::DimVector sizes_;
  at::DimVector strides_;
  std::int64_t offset_;
  bool conjugate_;
};

}  // namespace

ShapeMismatch::ShapeMismatch(const Operator& op, const at::Tensor& actual,
                             at::IntArrayRef planned_sizes, at::ScalarType planned_dtype)
    : std::logic_error(concat(op.schema().operator_name(), " gave a ", actual.scalar_type(),
                              " result of shape ", actual.sizes(), ", but the call implies a ",
                              planned_dtype, " result of shape ", planned_sizes, ".")) {}

BoundCall::BoundCall(const Operator& op, Values arguments, CallConversions conversions,
                     Launch& launch)
    : op_(&op),
      conversions_(std::move(conversions)),
      deterministic_(at::globalContext().deterministicAlgorithms()) {
  aliases_.reserve(arguments.size() + op.returned.size());
  aliases_.resize(arguments.size());
  for (const std::size_t index : op.written) {
    aliases_[index] = map_tensors(arguments[index],
                                  [&](const at::Tensor& tensor) { return launch.writes(tensor); });
  }
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const c10::IValue& argument = arguments[index];
    if (index == op.generator) {
      random_state_.emplace(argument.toOptional<at::Generator>(), launch.stream().device());
    } else if (argument.isDevice()) {
      aliases_[index] = c10::Device(c10::kCPU);
    } else if (!op.writes(index)) {
      aliases_[index] =
          map_tensors(argument, [&](const at::Tensor& tensor) { return launch.reads(tensor); });
    }
  }
}

void BoundCall::write_results_to(Values results, Launch& launch) {
  op_ = op_->out_form;
  for (const c10::IValue& result : results) aliases_.emplace_back(launch.writes(result.toTensor()));
}

Stack BoundCall::run() const {
  Stack stack = aliases_;
  if (random_state_) stack[op_->generator.value()] = random_state_->cpu_generator();
  if (promoted_dtype_) {
    // Only the first two arguments are operands; a later tensor is an index or an output.
    for (std::size_t index = 0; index < 2 && index < stack.size(); ++index) {
      if (op_->writes(index)) continue;
      stack[index] = map_tensors(stack[index], [&](const at::Tensor& tensor) {
        const bool is_number = tensor.unsafeGetTensorImpl()->is_wrapped_number();
        return is_number ? tensor : tensor.to(*promoted_dtype_);
      });
    }
  }
  // The one CPU kernel that torch.use_deterministic_algorithms changes: it then uses one thread.
  std::optional<HostScope> serial;
  if (deterministic_ && op_->name == "aten::_index_put_impl_") {
    ThreadSettings settings = ThreadSettings::current();
    settings.threads = 1;
    serial.emplace(settings);
  }
  conversions_.run(*op_, stack);
  if (is_checking()) narrow_indexed(*op_, aliases_);
  return stack;
}

Stack BoundCall::run_with_fixed_outs() const {
  c10::SmallVector<OutPlacement, 2> placements;
  for (const std::size_t index : op_->outs) {
    for_each_tensor(aliases_[index], [&](const at::Tensor& out) { placements.emplace_back(out); });
  }
  Stack results;
  c10::SmallVector<std::pair<const OutPlacement*, at::Tensor>, 2> displaced;
  try {
    results = run();
    for (const OutPlacement& placement : placements) {
      at::Tensor result = placement.displaced_result();
      if (result.defined()) displaced.emplace_back(&placement, std::move(result));
    }
  } catch (...) {
    for (const OutPlacement& placement : placements) placement.restore();
    throw;
  }
  for (const auto& [placement, result] : displaced) placement->restore();
  for (const auto& [placement, result] : displaced) {
    const at::Tensor& out = placement->alias();
    if (result.sizes() != out.sizes()) {
      throw ShapeMismatch(*op_, result, out.sizes(), out.scalar_type());
    }
    out.copy_(result);
  }
  return results;
}

}  // namespace softnpu
