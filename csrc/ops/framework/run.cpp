#include "ops/framework/run.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty.h>
#include <c10/util/strides.h>

#include <algorithm>

#include "backend/format/relayout.h"
#include "backend/install.h"
#include "backend/launch.h"
#include "backend/limits.h"
#include "backend/refusals.h"
#include "backend/tensors.h"

namespace softnpu {
namespace {

bool lists(const Names& names, std::string_view name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

// npu_rms_norm stands on aclnnRmsNorm.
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

class Call {
 public:
  Call(const CustomOperator& op, Stack values)
      : definition_(op.definition),
        schema_(op.parameters.schema),
        arguments_(op.parameters, std::move(values)) {}

  Stack run() {
    find_device();
    reject_unsupported();
    if (arguments_.device.is_privateuseone()) reject_if_hidden(arguments_.operation());
    if (definition_.composite != nullptr) return definition_.composite(arguments_);
    const Results shapes = definition_.shapes(arguments_);
    const bool real = !arguments_.device.is_meta();
    if (real) check_against_chip(arguments_.operation(), arguments_.values);
    if (real && definition_.check != nullptr) definition_.check(arguments_);
    Stack results = definition_.has_out_form ? take_outs(shapes) : allocate(shapes);
    if (!real || definition_.kernel == nullptr) return results;
    if (arguments_.device.is_cpu()) {
      const HostScope scope;
      definition_.kernel(arguments_, outputs_);
    } else {
      launch();
    }
    return results;
  }

 private:
  const std::string& name_at(std::size_t index) const { return schema_.arguments()[index].name(); }

  bool is_written(std::size_t index) const {
    const c10::AliasInfo* alias = schema_.arguments()[index].alias_info();
    return alias != nullptr ? alias->isWrite() : lists(definition_.written, name_at(index));
  }

  void find_device() {
    std::optional<c10::Device> device;
    for (std::size_t index = 0; index < arguments_.values.size(); ++index) {
      for_each_tensor(arguments_.values[index], [&](const at::Tensor& tensor) {
        if (tensor.is_cpu() && lists(definition_.on_host, name_at(index))) return;
        if (!device) device = tensor.device();
        if (tensor.device() != *device) {
          arguments_.require(
              false,
              "Expected all tensors to be on the same device, but found at least two devices, ",
              *device, " and ", tensor.device(), ", which holds ", name_at(index));
        }
        if (is_written(index) && !tensor.is_meta()) at::assert_no_internal_overlap(tensor);
        // PyTorch counts only the writes that a schema declares.
        if (lists(definition_.written, name_at(index)) && !tensor.is_inference())
          tensor.unsafeGetTensorImpl()->bump_version();
        if (has_private_format(tensor))
          arguments_.private_formats.emplace_back(index, format_of(tensor));
      });
    }
    arguments_.device = device.value_or(c10::kCPU);
    if (arguments_.device.is_cpu() && is_installed()) {
      Runtime::get();
      refuse(ErrorCode::kOperatorNotSupported, "Could not run '", schema_.name(),
             "' with arguments from the 'CPU' backend: move its tensors to the NPU.");
    }
  }

  void reject_unsupported() const {
    for (const std::string_view name : definition_.unsupported) {
      if (!arguments_.has(name)) continue;
      const auto& usual = schema_.arguments()[*schema_.argumentIndexWithName(name)].default_value();
      arguments_.not_implemented_if(!usual || usual->isNone() || *usual != arguments_[name],
                                    "the argument ", name);
    }
  }

  at::Tensor allocate(const Shaped& shaped) {
    if (!arguments_.device.is_privateuseone()) {
      return outputs_.emplace_back(
          at::empty_symint(shaped.sizes, at::device(arguments_.device).dtype(shaped.dtype)));
    }
    const at::IntArrayRef sizes = C10_AS_INTARRAYREF_SLOW(shaped.sizes);
    at::detail::check_size_nonnegative(sizes);
    return outputs_.emplace_back(empty_on(current_stream(arguments_.device.index()), sizes,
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

  // The chip checks nothing here, and callers pass any buffer for a result that is not asked for.
  Stack take_outs(const Results& shapes) {
    const std::vector<Operand> outs = arguments_.tensors("out");
    arguments_.require(outs.size() == shapes.size(), "out must hold ", shapes.size(),
                       " tensors, but holds ", outs.size());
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
    if (definition_.packed_weight.empty() || arguments_.private_formats.empty()) return;
    const at::ScalarType dtype = arguments_.tensors(name_at(0)).at(0).scalar_type();
    for (const Operand& weight : arguments_.tensors(definition_.packed_weight)) {
      const auto matrices = weight.scalar_type() == dtype ? NzMatrices::of(weight) : std::nullopt;
      if (!matrices) return arguments_.packed.clear();
      arguments_.packed.push_back(*matrices);
    }
  }

  void unpack(PlainViews& views) {
    find_packed_weights();
    for (const auto& [index, format] : arguments_.private_formats) {
      if (!arguments_.packed.empty() && name_at(index) == definition_.packed_weight) continue;
      const bool written = is_written(index);
      arguments_.values[index] =
          map_tensors(arguments_.values[index], [&](const at::Tensor& tensor) {
            if (has_private_format(tensor) && !definition_.takes_private_formats &&
                definition_.packed_weight.empty()) {
              require_aclop(arguments_.operation(), tensor);
            }
            return written ? views.writes(tensor) : views.reads(tensor);
          });
    }
    for (at::Tensor& output : outputs_) {
      if (output.defined()) output = views.writes(output);
    }
  }

  void launch() {
    PlainViews views;
    unpack(views);
    Launch launch(arguments_.operation(), current_stream(arguments_.device.index()));
    // The caller's references may be the last, and must outlive the launch.
    const Stack held = arguments_.values;
    Outputs outputs;
    for (const at::Tensor& output : outputs_) outputs.push_back(launch.writes(output));
    for (const bool writing : {true, false}) {
      for (std::size_t index = 0; index < held.size(); ++index) {
        if (is_written(index) != writing) continue;
        arguments_.values[index] = map_tensors(held[index], [&](const at::Tensor& tensor) {
          return writing ? launch.writes(tensor) : launch.reads(tensor);
        });
      }
    }
    launch.run([kernel = definition_.kernel, arguments = std::move(arguments_),
                outputs = std::move(outputs)] { kernel(arguments, outputs); });
    views.pack_written();
  }

  const Definition& definition_;
  const c10::FunctionSchema& schema_;
  Arguments arguments_;
  Outputs outputs_;
};

}  // namespace

void run_custom(const CustomOperator& op, const c10::OperatorHandle& handle, Stack& stack) {
  Stack results = Call(op, torch::jit::pop(stack, handle.schema().arguments().size())).run();
  for (c10::IValue& result : results) stack.push_back(std::move(result));
}

}  // namespace softnpu
