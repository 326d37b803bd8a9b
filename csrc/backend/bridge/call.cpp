// A call takes one of two routes, and which one never shows. With a plan, its results are
// allocated and an ordinary task fills them. Without one, on an idle stream, the kernel runs first
// and the plan is read off what it did; on a busy stream, the plan comes from a rehearsal.

#include "backend/bridge/call.h"

#include <algorithm>

#include "backend/bridge/host_call.h"
#include "backend/bridge/plan.h"
#include "backend/format/indexed_rows.h"
#include "backend/format/relayout.h"
#include "backend/generator.h"
#include "backend/handles.h"
#include "backend/launch.h"
#include "backend/memory.h"
#include "backend/rules.h"
#include "backend/tensors.h"

namespace softnpu {
namespace {

// Pairs of a device tensor's alias and the host tensor that it takes its values from.
using Deliveries = std::vector<std::pair<at::Tensor, at::Tensor>>;

// Lets a CPU kernel grow an out= tensor in device memory, so that the device's capacity applies.
class GrowingAllocator final : public c10::Allocator {
 public:
  explicit GrowingAllocator(Stream& stream) : stream_(stream) {}

  c10::DataPtr allocate(std::size_t bytes) override {
    void* host = untagged(grown_.emplace_back(allocate_on(stream_, bytes)).get());
    return {host, c10::kCPU};
  }
  void copy_data(void* target, const void* source, std::size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }

  // Gives `storage` the memory that its alias grew into, if it did.
  void hand_over(const c10::Storage& alias, const c10::Storage& storage) {
    for (c10::DataPtr& data : grown_) {
      if (!data || untagged(data.get()) != alias.data()) continue;
      storage.set_data_ptr(std::exchange(data, {}));
      storage.set_nbytes(alias.nbytes());
    }
  }

 private:
  Stream& stream_;
  std::vector<c10::DataPtr> grown_;
};

bool is_written(const Operator& op, std::size_t index) {
  return std::find(op.written.begin(), op.written.end(), index) != op.written.end();
}

// As on the chip, only scalars and index lists may come from the CPU.
int common_device(const Operator& op, Values arguments) {
  std::optional<c10::Device> common;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const c10::IValue& argument = arguments[index];
    for_each_tensor(argument, [&](const at::Tensor& tensor) {
      if (tensor.is_cpu() && !is_written(op, index) &&
          (tensor.dim() == 0 || argument.isOptionalTensorList())) {
        return;
      }
      if (!common) common = tensor.device();
      if (tensor.device() == *common) return;
      throw Error(ErrorCode::kOperatorBadParameter,
                  "Expected all tensors to be on the same device, but found at least two devices, ",
                  *common, " and ", tensor.device(), "! (when checking argument ",
                  op.schema().arguments()[index].name(), " of ", op.name, ")");
    });
    if (!common && argument.isDevice()) common = argument.toDevice();
  }
  TORCH_CHECK(common && common->is_privateuseone(), op.name,
              " was given an npu generator or index, but its tensors are on the CPU.");
  return resolve_device(common);
}

void set_shape(const at::Tensor& tensor, const Shape& shape) {
  set_view(tensor, shape.sizes, shape.strides, shape.offset);
  tensor._set_conj(shape.conjugate);
}

class Call {
 public:
  Call(const Operator& op, Values arguments)
      : op_(op),
        arguments_(arguments),
        stream_(current_stream(common_device(op, arguments))),
        name_(op.adjustment.task_name != nullptr ? op.adjustment.task_name(op, arguments)
                                                 : op.name) {}

  Stack run() {
    Scheduler& scheduler = Runtime::get().scheduler();
    if (op_.needs_data(arguments_)) {
      check_call(op_.name, op_.schema(), arguments_);
      note_synchronization();
      Stack results = run_in_turn(scheduler.wait_for_turn(stream_, name_)).value();
      // The host has the task's result, so the checker must know that it is over.
      if (scheduler.checker() != nullptr) scheduler.synchronize(stream_);
      return results;
    }

    const Signature signature(op_, arguments_);
    if (const auto plan = signature.recall()) return launch(*plan);

    check_call(op_.name, op_.schema(), arguments_);
    std::optional<Stack> results;
    try {
      results = op_.structured ? run_structured() : run_in_turn(scheduler.try_turn(stream_));
    } catch (const KernelError& error) {
      return defer_if_data_fault(error.cause);
    }
    if (results) {
      if (!reshaped_) signature.remember(std::make_shared<Plan>(op_, *results));
      return *std::move(results);
    }
    const auto plan = rehearse(op_, arguments_);
    signature.remember(plan);
    return launch(*plan);
  }

 private:
  struct KernelError {
    std::exception_ptr cause;
  };

  HostCall host_call(Launch& launch) const {
    HostCall call{.op = &op_};
    call.arguments.reserve(arguments_.size() + op_.returned.size());
    call.arguments.resize(arguments_.size());
    for (const std::size_t index : op_.written) {
      call.arguments[index] = map_tensors(
          arguments_[index], [&](const at::Tensor& tensor) { return launch.writes(tensor); });
    }
    for (std::size_t index = 0; index < arguments_.size(); ++index) {
      const c10::IValue& argument = arguments_[index];
      if (index == op_.generator) {
        call.draw.emplace(argument.toOptional<at::Generator>(), stream_.device());
      } else if (argument.isDevice()) {
        call.arguments[index] = c10::Device(c10::kCPU);
      } else if (!is_written(op_, index)) {
        call.arguments[index] =
            map_tensors(argument, [&](const at::Tensor& tensor) { return launch.reads(tensor); });
      }
    }
    return call;
  }

  at::Tensor allocate(const Shape& shape) const {
    at::Tensor tensor = empty_on(stream_, shape.sizes, shape.strides, shape.dtype);
    if (shape.conjugate) tensor._set_conj(true);
    return tensor;
  }

  Stack results_for(const Plan& plan) const {
    if (!plan.reshaped.empty()) {
      auto shape = plan.reshaped.begin();
      for (const std::size_t index : op_.written) {
        for_each_tensor(arguments_[index],
                        [&](const at::Tensor& out) { set_shape(out, *shape++); });
      }
    }
    Stack results;
    results.reserve(plan.results.size());
    for (std::size_t index = 0; index < plan.results.size(); ++index) {
      if (const auto argument = op_.returned[index]) {
        results.push_back(arguments_[*argument]);
      } else {
        const auto& shape = plan.results[index];
        results.emplace_back(shape ? allocate(*shape) : at::Tensor());
      }
    }
    return results;
  }

  Stack launch(const Plan& plan) const {
    Stack results = results_for(plan);
    Launch launch(name_, stream_);
    HostCall call = host_call(launch);
    if (plan.fits_out_form) {
      call.op = op_.out_form;
      for (const c10::IValue& result : results) {
        call.arguments.emplace_back(launch.writes(result.toTensor()));
      }
      launch.run(std::move(call));
      return results;
    }
    std::vector<std::pair<std::size_t, at::Tensor>> targets;
    for (std::size_t index = 0; index < results.size(); ++index) {
      if (plan.results[index])
        targets.emplace_back(index, launch.writes(results[index].toTensor()));
    }
    launch.run([call = std::move(call), targets = std::move(targets)] {
      const Stack values = call();
      for (const auto& [index, target] : targets) target.copy_(values[index].toTensor());
    });
    return results;
  }

  // PyTorch allocates the results and calls the out= form, which comes back to the bridge. That
  // spares the first call of a signature a copy of its results.
  Stack run_structured() const {
    Stack stack(arguments_.begin(), arguments_.end());
    op_.handle.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutogradNonFunctional,
                                       stack);
    return stack;
  }

  // Nothing if the turn is empty. The kernel runs in the turn; the task that stands for it in the
  // stream only has the new results left to deliver.
  std::optional<Stack> run_in_turn(Scheduler::Turn turn) {
    if (!turn) return std::nullopt;
    Launch launch(name_, stream_);
    Stack results = run_growing_outputs(host_call(launch));
    turn.release();
    for (std::size_t index = 0; reshaped_ && index < op_.written.size(); ++index) {
      for_each_tensor(arguments_[op_.written[index]],
                      [&](const at::Tensor& out) { launch.writes(out); });
    }

    Deliveries deliveries;
    const auto to_device = [&](const at::Tensor& value) {
      at::Tensor tensor = allocate(Shape::for_result(value).value());
      deliveries.emplace_back(launch.writes(tensor), value);
      return tensor;
    };
    for (std::size_t index = 0; index < results.size(); ++index) {
      const auto argument = op_.returned[index];
      results[index] = argument ? arguments_[*argument] : map_tensors(results[index], to_device);
    }
    launch.run([deliveries = std::move(deliveries)] {
      for (const auto& [target, value] : deliveries) target.copy_(value);
    });
    return results;
  }

  Stack run_growing_outputs(const HostCall& call) {
    GrowingAllocator allocator(stream_);
    const auto for_each_output = [&](const auto& visit) {
      for (const std::size_t index : op_.written) {
        for_each_tensor_pair(arguments_[index], call.arguments[index], visit);
      }
    };
    for_each_output([&](const at::Tensor& out, const at::Tensor& alias) {
      alias.storage().unsafeGetStorageImpl()->set_allocator(&allocator);
      alias.storage().unsafeGetStorageImpl()->set_resizable(out.storage().resizable());
    });

    Stack results;
    try {
      const HostScope scope;
      results = call();
    } catch (const c10::OutOfMemoryError&) {
      throw;
    } catch (const std::exception&) {
      if (op_.needs_data(arguments_)) throw;
      throw KernelError{std::current_exception()};
    }

    for_each_output([&](const at::Tensor& out, const at::Tensor& alias) {
      allocator.hand_over(alias.storage(), out.storage());
      const Shape shape = Shape::of(alias);
      if (shape.describes(out)) return;
      set_shape(out, shape);
      reshaped_ = true;
    });
    return results;
  }

  // If other data would have passed, the chip would find the fault only while running the task.
  Stack defer_if_data_fault(const std::exception_ptr& cause) const {
    std::shared_ptr<const Plan> plan;
    try {
      plan = rehearse(op_, arguments_);
    } catch (const std::exception&) {
      std::rethrow_exception(cause);
    }
    Stack results = results_for(*plan);
    Launch(name_, stream_).run([cause] { std::rethrow_exception(cause); });
    return results;
  }

  const Operator& op_;
  const Values arguments_;
  Stream& stream_;
  const std::string_view name_;
  bool reshaped_ = false;
};

const at::Tensor* find_private_format(Values arguments) {
  const at::Tensor* found = nullptr;
  for_all_tensors(arguments, [&](const at::Tensor& tensor) {
    if (has_private_format(tensor)) found = &tensor;
  });
  return found;
}

Stack run_with_formats(const Operator& op, Values arguments, const at::Tensor& formatted) {
  common_device(op, arguments);
  check_call(op.name, op.schema(), arguments);
  if (op.adjustment.with_formats == nullptr) {
    require_aclop(op.name, formatted);
  } else if (auto results = op.adjustment.with_formats(op, arguments)) {
    return *std::move(results);
  }
  if (auto results = index_nz_rows(op.handle, arguments)) return *std::move(results);
  PlainViews views;
  Stack plain;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    plain.push_back(map_tensors(arguments[index], [&](const at::Tensor& tensor) {
      return is_written(op, index) ? views.writes(tensor) : views.reads(tensor);
    }));
  }
  Stack results = Call(op, plain).run();
  views.pack_written();
  for (std::size_t index = 0; index < results.size(); ++index) {
    if (const auto argument = op.returned[index]) results[index] = arguments[*argument];
  }
  return results;
}

}  // namespace

void call_on_device(const Operator& op, Stack& stack) {
  const std::span<c10::IValue> arguments = arguments_on(stack, op.schema());
  if (op.adjustment.prepare != nullptr) op.adjustment.prepare(op, arguments);
  const at::Tensor* formatted = find_private_format(arguments);
  Stack results = formatted != nullptr ? run_with_formats(op, arguments, *formatted)
                                       : Call(op, arguments).run();
  torch::jit::drop(stack, arguments.size());
  for (c10::IValue& result : results) stack.push_back(std::move(result));
}

}  // namespace softnpu
