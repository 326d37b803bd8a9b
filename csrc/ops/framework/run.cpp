#include "ops/framework/run.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty.h>
#include <c10/util/strides.h>

#include <algorithm>

#include "backend/dry_run.h"
#include "backend/format/plain_views.h"
#include "backend/format/relayout.h"
#include "backend/install.h"
#include "backend/launch.h"
#include "backend/rules.h"
#include "backend/tensors.h"
#include "ops/framework/self_launching.h"

namespace softnpu {
namespace {

bool lists(const Names& names, std::string_view name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

// SOFTNPU_MISSING_OPS names aclnn functions: npu_rms_norm, for one, needs aclnnRmsNorm.
void reject_if_hidden(std::string_view operation) {
  const auto& hidden = Runtime::get().settings().missing_operators;
  if (hidden.empty() || !operation.starts_with("npu_")) return;
  std::string name = "aclnn";
  for (std::size_t at = 4; at < operation.size(); ++at) {
    if (operation[at] != '_')
      name +=
          operation[at - 1] == '_' ? static_cast<char>(std::toupper(operation[at])) : operation[at];
  }
  if (hidden.contains(name)) {
    throw Error(ErrorCode::kOperatorNotSupported, name,
                " not in libopapi.so: SOFTNPU_MISSING_OPS hides it.");
  }
}

// Takes one call through its checks, its shapes and its allocations to its task.
class Runner {
 public:
  Runner(const CustomOperator& op, Stack values)
      : op_(op), schema_(op.binding.schema()), call_{&op.binding, std::move(values)} {}

  Stack run() {
    reject_missing_tensors();
    find_device();
    reject_unsupported();
    if (call_.device.is_privateuseone()) reject_if_hidden(operation());
    if (op_.is_composite) {
      if (has_real_tensors()) check_call(operation(), schema_, call_.values);
      const InnerCalls steps;
      return op_.composite(call_);
    }
    const Results shapes = op_.shapes(call_);
    const bool real = !call_.device.is_meta();
    if (real) check_call(operation(), schema_, call_.values);
    // Results come first, so that a call which is too large for the device says so.
    Stack results = op_.traits.has_out_form ? take_outs(shapes) : allocate(shapes);
    if (real) op_.check(call_);
    count_writes();
    if (!real || !op_.has_kernel) return results;
    if (call_.device.is_cpu()) {
      const HostScope scope;
      op_.kernel(call_, outputs_);
    } else {
      launch();
    }
    return results;
  }

 private:
  std::string_view operation() const { return op_.binding.operation(); }
  const std::string& name_at(std::size_t index) const { return schema_.arguments()[index].name(); }
  bool is_written(std::size_t index) const { return writes(schema_.arguments()[index]); }

  template <typename... Parts>
  [[noreturn]] void reject(const Parts&... complaint) const {
    throw Error(ErrorCode::kOperatorBadParameter, operation(), ": ", complaint..., ".");
  }

  std::vector<Operand> tensors_at(std::size_t index) const {
    std::vector<Operand> operands;
    for_each_tensor(call_.values[index], [&](const at::Tensor& tensor) {
      operands.emplace_back(tensor, operation(), name_at(index));
    });
    return operands;
  }

  // PyTorch lets None through as an undefined tensor, even where the schema demands a tensor.
  void reject_missing_tensors() const {
    for (std::size_t index = 0; index < call_.values.size(); ++index) {
      const c10::IValue& value = call_.values[index];
      if (value.isTensor() && !is_given(value) &&
          schema_.arguments()[index].type()->kind() == c10::TypeKind::TensorType) {
        reject(name_at(index), " must be a tensor, but is None");
      }
      if (value.isTensorList() &&
          !std::ranges::all_of(value.toListRef(), [](const auto& one) { return is_given(one); })) {
        reject(name_at(index), " must hold tensors, but holds None");
      }
    }
  }

  void find_device() {
    std::optional<c10::Device> device;
    for (std::size_t index = 0; index < call_.values.size(); ++index) {
      for_each_tensor(call_.values[index], [&](const at::Tensor& tensor) {
        if (tensor.is_cpu() && lists(op_.traits.on_host, name_at(index))) return;
        if (!op_.is_composite &&
            (tensor.layout() != at::kStrided || tensor.is_nested() ||
             !(tensor.is_privateuseone() || tensor.is_cpu() || tensor.is_meta()))) {
          reject(name_at(index), " must be a dense tensor on the NPU");
        }
        if (!device) device = tensor.device();
        if (tensor.device() != *device) {
          reject("Expected all tensors to be on the same device, but found at least two devices, ",
                 *device, " and ", tensor.device(), ", which holds ", name_at(index));
        }
        if (is_written(index) && !tensor.is_meta()) at::assert_no_internal_overlap(tensor);
        if (has_private_format(tensor))
          call_.private_formats.emplace_back(index, format_of(tensor));
      });
    }
    call_.device = device.value_or(c10::kCPU);
    if (call_.device.is_cpu() && is_installed()) {
      Runtime::get();
      report_broken("vendor-operator-on-cpu", operation());
    }
  }

  // A composite operator runs above tracing, whose tensors claim to be on the device.
  bool has_real_tensors() const {
    bool real = !call_.device.is_meta();
    for_all_tensors(call_.values, [&](const at::Tensor& tensor) {
      real &= !tensor.unsafeGetTensorImpl()->is_python_dispatch();
    });
    return real;
  }

  void reject_unsupported() const {
    for (const std::size_t index : op_.unsupported_positions) {
      const c10::IValue& value = call_.values[index];
      const auto& usual = schema_.arguments()[index].default_value();
      if (is_given(value) && (!usual || usual->isNone() || *usual != value))
        throw_not_implemented(operation(), "the argument " + name_at(index));
    }
  }

  // Autograd notices that a saved tensor was overwritten by its version counter.
  void count_writes() const {
    for (std::size_t index = 0; index < call_.values.size(); ++index) {
      if (!is_written(index)) continue;
      for_each_tensor(call_.values[index], [](const at::Tensor& tensor) {
        if (!tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
      });
    }
  }

  at::Tensor allocate(const Shaped& shaped) {
    if (!call_.device.is_privateuseone()) {
      return outputs_.emplace_back(
          at::empty_symint(shaped.sizes, at::device(call_.device).dtype(shaped.dtype)));
    }
    const at::IntArrayRef sizes = C10_AS_INTARRAYREF_SLOW(shaped.sizes);
    at::detail::check_size_nonnegative(sizes);
    return outputs_.emplace_back(empty_on(current_stream(call_.device.index()), sizes,
                                          c10::contiguous_strides(sizes), shaped.dtype));
  }

  Stack allocate(const Results& shapes) {
    Stack results;
    for (const auto& result : shapes) {
      if (const auto* shaped = std::get_if<Shaped>(&result)) {
        results.emplace_back(allocate(*shaped));
      } else if (const auto* list = std::get_if<std::vector<Shaped>>(&result)) {
        c10::List<at::Tensor> tensors;
        for (const Shaped& element : *list) tensors.push_back(allocate(element));
        results.emplace_back(std::move(tensors));
      } else {
        results.push_back(std::get<c10::IValue>(result));
        outputs_.emplace_back();
      }
    }
    return results;
  }

  // Uses the caller's `out` as the results. Callers pass any buffer for a result that they did not
  // ask for, and the chip takes it, so such a buffer is not checked.
  Stack take_outs(const Results& shapes) {
    const std::vector<Operand> outs = tensors_at(call_.values.size() - 1);
    if (outs.size() != shapes.size())
      reject("out must hold ", shapes.size(), " tensors, but holds ", outs.size());
    for (std::size_t index = 0; index < outs.size(); ++index) {
      const Operand& out = outs[index];
      const auto& [sizes, dtype] = std::get<Shaped>(shapes[index]);
      const c10::SymInt count = c10::multiply_integers(sizes);
      const bool flat = count != 0 && out.is_contiguous() && out.sym_numel() == count;
      if (count != 0) out.expect_dtype(dtype);
      if (count != 0 && !flat) out.expect_shape(sizes);
      outputs_.push_back(flat && !out.sym_sizes().equals(sizes) ? out.view_symint(sizes)
                                                                : at::Tensor(out));
    }
    return {outs.begin(), outs.end()};
  }

  void find_packed_weights() {
    if (op_.traits.packed_weight.empty() || call_.private_formats.empty()) return;
    const at::ScalarType dtype = tensors_at(0).at(0).scalar_type();
    if (c10::isFloat8Type(dtype)) return;  // No kernel reads these while they are packed.
    for (const Operand& weight :
         tensors_at(*op_.binding.position_named(op_.traits.packed_weight))) {
      const bool is_quantized =
          weight.scalar_type() == at::kChar && (dtype == at::kHalf || dtype == at::kBFloat16);
      const auto matrices =
          weight.scalar_type() == dtype || is_quantized ? NzMatrices::of(weight) : std::nullopt;
      if (!matrices) return call_.packed.clear();
      call_.packed.push_back(*matrices);
    }
  }

  void unpack(PlainViews& views) {
    find_packed_weights();
    for (const auto& [index, format] : call_.private_formats) {
      if (!call_.packed.empty() && name_at(index) == op_.traits.packed_weight) continue;
      const bool written = is_written(index);
      call_.values[index] = map_tensors(call_.values[index], [&](const at::Tensor& tensor) {
        if (has_private_format(tensor) && !op_.traits.takes_private_formats &&
            op_.traits.packed_weight.empty()) {
          require_aclop(operation(), tensor);
        }
        return written ? views.writes(tensor) : views.reads(tensor);
      });
    }
    for (at::Tensor& output : outputs_) {
      if (output.defined()) output = views.writes(output);
    }
  }

  HostCall declare(Launch& launch, const Stack& held) {
    Outputs outputs;
    for (const at::Tensor& output : outputs_) outputs.push_back(launch.writes(output));
    for (const bool writing : {true, false}) {
      for (std::size_t index = 0; index < held.size(); ++index) {
        if (is_written(index) != writing) continue;
        const bool is_packed = !call_.packed.empty() && name_at(index) == op_.traits.packed_weight;
        auto matrices = call_.packed.begin();
        call_.values[index] = map_tensors(held[index], [&](const at::Tensor& tensor) {
          // The kernel reads a packed weight's physical bytes, but still needs its logical sizes.
          if (is_packed)
            return host_view(launch.reads((matrices++)->bytes_in(tensor)).storage(), tensor);
          return writing ? launch.writes(tensor) : launch.reads(tensor);
        });
      }
    }
    if (DryRunNotes* notes = launch.dry_run_notes();
        notes != nullptr && op_.traits.chooses_experts) {
      notes->when_skipped = notes->after_made_up_input = [chosen = outputs[1],
                                                          experts = held[0].toTensor().size(-1)] {
        const HostScope scope;
        fill_with_turns(chosen, -1, experts);
      };
    }
    return {std::move(call_), std::move(outputs)};
  }

  void launch() {
    PlainViews views;
    unpack(views);
    // These may be the last references to the arguments, whose memory must outlive the launch.
    const Stack held = call_.values;
    if (const auto* own = dynamic_cast<const SelfLaunchingOperator*>(&op_)) {
      own->launch(call_, [&](Launch& launch) { return declare(launch, held); });
    } else {
      Launch launch(operation(), current_stream(call_.device.index()));
      launch.run(
          [op = &op_, host = declare(launch, held)] { op->kernel(host.call, host.outputs); });
    }
    views.pack_written();
  }

  const CustomOperator& op_;
  const c10::FunctionSchema& schema_;
  OperatorCall call_;
  Outputs outputs_;
};

}  // namespace

void run_custom(const CustomOperator& op, const c10::OperatorHandle& handle, Stack& stack) {
  Stack results = Runner(op, torch::jit::pop(stack, handle.schema().arguments().size())).run();
  for (c10::IValue& result : results) stack.push_back(std::move(result));
}

}  // namespace softnpu
