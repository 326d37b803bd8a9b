#include "distributed/group_operator.h"

#include <numeric>
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

#include "distributed/process_group.h"

namespace softnpu {
namespace {

c10::intrusive_ptr<ProcessGroupHccl> backend_named(const StringArg& group) {
  const std::string name = ProcessGroupHccl::group_called(group(), group.name());
  c10::intrusive_ptr<ProcessGroupHccl> backend;
  try {
    backend = c10::dynamic_intrusive_pointer_cast<ProcessGroupHccl>(
        c10d::resolve_process_group(name)->getBackend(c10::kPrivateUse1));
  } catch (const c10::Error&) {
    backend.reset();
  }
  group.owner().require(backend.defined(), group.name(), " is '", group(),
                        "', but there is no such hccl group");
  return backend;
}

}  // namespace

at::Tensor Peers::all_to_all(const std::string& what, const at::Tensor& rows,
                             const Integers& send_counts, const Integers& receive_counts) const {
  at::Tensor received = rows.new_empty_symint(
      with_size(rows.sym_sizes(), 0, std::reduce(receive_counts.begin(), receive_counts.end())));
  communicator_.run({.collective = Collective::kAllToAll,
                     .what = what,
                     .sends = rows.split_with_sizes(send_counts),
                     .receives = received.split_with_sizes(receive_counts)});
  return received;
}

void Peers::check_together(const std::function<void()>& checks) const {
  try {
    checks();
  } catch (const std::exception&) {
    const std::exception_ptr cause = std::current_exception();
    try {
      communicator_.run({.collective = Collective::kBarrier,
                         .what = "it with bad input, and raises an error that says why",
                         .sends = ByRank(size()),
                         .receives = ByRank(size())});
    } catch (const std::exception&) {
      // The ranks disagree, as intended. The cause tells this rank's user more.
      std::rethrow_exception(cause);
    }
    throw;
  }
}

// The framework calls this for CPU tensors alone.
void GroupOperator::kernel(const OperatorCall& /*call*/, const Outputs& /*outputs*/) const {
  throw Error(ErrorCode::kCollectiveBadType, binding.operation(),
              ": Tensors must be NPU and dense.");
}

void GroupOperator::launch_in(const StringArg& group, const Declare& declare) const {
  const auto prepare = [&](Launch& launch) {
    return [this, host = declare(launch)](Communicator& communicator) {
      run(host, Peers(communicator));
    };
  };
  backend_named(group)->launch_kernel(group.owner().device().index(), binding.operation(), prepare);
}

}  // namespace softnpu
