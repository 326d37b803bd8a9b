#include "backend/bridge/planned_call.h"

#include <ATen/native/Resize.h>

#include "backend/bridge/arithmetic_call.h"
#include "backend/bridge/bound_call.h"
#include "backend/bridge/dry_call.h"
#include "backend/tensors.h"

namespace softnpu {
namespace {

// Resizes as PyTorch does, with its warning if the tensor had elements.
void resize_out(const at::Tensor& out, const Shape& shape) {
  if (!at::native::resize_output_check(out, shape.sizes)) return;
  set_view(out, shape.sizes, shape.strides, out.storage_offset());
}

Stack prepare_results(const DeviceCall& call, const Plan& plan) {
  Stack results;
  results.reserve(call.op.returned.size());
  for (std::size_t index = 0; index < call.op.returned.size(); ++index) {
    const Shape* shape =
        index < plan.results.size() && plan.results[index] ? &*plan.results[index] : nullptr;
    if (const auto argument = call.op.returned[index]) {
      results.push_back(call.arguments[*argument]);
      if (shape != nullptr && !call.op.outs.empty()) resize_out(results.back().toTensor(), *shape);
    } else if (shape != nullptr) {
      results.emplace_back(empty_on(call.stream, shape->sizes, shape->strides, shape->dtype));
    } else {
      results.emplace_back(at::Tensor());
    }
  }
  return results;
}

// Tells an error in the arguments, which the chip reports at the call, from one in the data.
template <typename Body>
void classify_errors(const Operator& op, const Body& body) {
  const auto as_argument_error = [](const std::exception& error) {
    const auto* from_pytorch = dynamic_cast<const c10::Error*>(&error);
    return ArgumentError(
        from_pytorch != nullptr ? from_pytorch->what_without_backtrace() : error.what(),
        std::current_exception());
  };
  try {
    body();
  } catch (const c10::NotImplementedError& error) {
    throw as_argument_error(error);
  } catch (const ShapeMismatch& error) {
    throw as_argument_error(error);
  } catch (const std::exception& error) {
    if (op.checks_data) throw;
    throw as_argument_error(error);
  }
}

// A new result's place among the return values, and its host alias.
struct Target {
  void fill_from(const Operator& op, const Stack& values) const {
    const at::Tensor& value = values[index].toTensor();
    if (!value.defined()) {
      // A Meta kernel may promise a gradient that the caller did not ask for.
      alias.zero_();
    } else if (value.sizes() == alias.sizes() && value.scalar_type() == alias.scalar_type()) {
      alias.copy_(value);
    } else {
      throw ShapeMismatch(op, value, alias.sizes(), alias.scalar_type());
    }
  }

  std::size_t index;
  at::Tensor alias;
};

}  // namespace

Stack launch_planned(const DeviceCall& call, const Plan& plan) {
  Stack results = prepare_results(call, plan);
  Launch launch(call.task_name, call.stream);
  // A dry run needs aliases of the results, to keep them finite.
  if (plan.arithmetic && launch.dry_run_notes() == nullptr &&
      try_launch_arithmetic(*plan.arithmetic, call.arguments, results[0].toTensor(), launch)) {
    return results;
  }
  BoundCall bound(call.op, call.arguments, plan.conversions, launch);
  if (plan.promote_integers_to) bound.promote_integers_to(*plan.promote_integers_to);

  std::vector<Target> targets;
  if (plan.uses_out_form) {
    bound.write_results_to(results, launch);
  } else {
    for (std::size_t index = 0; index < results.size(); ++index) {
      const at::Tensor& result = results[index].toTensor();
      if (!call.op.returned[index] && result.defined()) {
        targets.push_back({index, launch.writes(result)});
      }
    }
  }
  if (launch.dry_run_notes() != nullptr) add_stand_ins(call, bound, results, launch);
  launch.run([bound = std::move(bound), targets = std::move(targets)] {
    classify_errors(bound.op(), [&] {
      const Stack values = bound.run_with_fixed_outs();
      for (const Target& target : targets) target.fill_from(bound.op(), values);
    });
  });
  return results;
}

}  // namespace softnpu
