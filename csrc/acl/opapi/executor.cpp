#include "acl/opapi/executor.h"

#include <ATen/MemoryOverlap.h>

#include "acl/handles.h"
#include "backend/install.h"
#include "backend/launch.h"
#include "backend/rules.h"

namespace softnpu::acl {
namespace {

struct Prepared {
  std::string_view name;
  Executor executor;
};

void check_against_rules(const Prepared& prepared) {
  chips::Call call(prepared.name);
  for (const auto* operands : {&prepared.executor.inputs, &prepared.executor.outputs}) {
    for (const Operand& operand : *operands) add_tensor(call, operand.argument_name(), operand);
  }
  check_call(call);
}

}  // namespace

aclnnStatus prepare(const char* name, std::uint64_t* workspace_size, aclOpExecutor** executor,
                    const std::function<Executor(const char*)>& check) {
  static std::once_flag chosen;
  return guarded(
      [&] {
        slot(workspace_size, "workspace_size", ACLNN_ERR_PARAM_NULLPTR) = 0;
        aclOpExecutor*& handle = slot(executor, "executor", ACLNN_ERR_PARAM_NULLPTR);
        require(!Runtime::get().settings().missing_operators.contains(name),
                ACL_ERROR_FEATURE_UNSUPPORTED, "SOFTNPU_MISSING_OPS hides ", name, ".");
        std::call_once(chosen, apply_isa_setting);
        try {
          Prepared prepared{name, check(name)};
          for (const at::Tensor& output : prepared.executor.outputs)
            at::assert_no_internal_overlap(output);
          check_against_rules(prepared);
          handle = static_cast<aclOpExecutor*>(Handles<Prepared>::add(std::move(prepared)));
        } catch (const c10::Error& error) {
          throw Failure(ACLNN_ERR_PARAM_INVALID,
                        concat(name, ": ", error.what_without_backtrace()));
        }
      },
      ACLNN_ERR_PARAM_INVALID);
}

aclnnStatus execute(const char* name, aclOpExecutor* executor, aclrtStream stream) {
  return guarded([&] {
    require(executor != nullptr, ACLNN_ERR_PARAM_NULLPTR, "executor is null.");
    Launch launch(name, stream_of(stream));
    const std::string_view maker = Handles<Prepared>::get(executor, "executor")->name;
    require(maker == name, ACLNN_ERR_PARAM_INVALID, name, " was given an executor of ", maker, ".");
    const Executor call = Handles<Prepared>::take(executor, "executor")->executor;
    const auto local = [&](const at::Tensor& tensor) -> const at::Tensor& {
      require(!tensor.defined() || tensor.numel() == 0 ||
                  tensor.device().index() == launch.stream().device(),
              ACLNN_ERR_PARAM_INVALID, name, ": a tensor is not on the device of ",
              launch.stream().label(), ".");
      return tensor;
    };
    Tensors inputs;
    Tensors outputs;
    for (const at::Tensor& output : call.outputs) outputs.push_back(launch.writes(local(output)));
    for (const at::Tensor& input : call.inputs) inputs.push_back(launch.reads(local(input)));
    launch.run([body = call.body, inputs, outputs] { body(inputs, outputs); });
  });
}

}  // namespace softnpu::acl
