#include "distributed/process_group.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "backend/handles.h"
#include "backend/launch.h"
#include "backend/rules.h"
#include "compat/distributed.h"
#include "ops/framework/operand.h"

namespace softnpu {
namespace {

using Result = ProcessGroupHccl::Result;
using Reduction = c10d::ReduceOp::RedOpType;

constexpr std::string_view kNamePrefix = "group_name_";

struct ChosenNames {
  std::mutex mutex;
  std::map<std::string, std::string, std::less<>> groups;
};

ChosenNames& chosen_names() {
  static ChosenNames names;
  return names;
}

template <typename... Parts>
void require(bool holds, const Parts&... message) {
  if (!holds) throw Error(ErrorCode::kCollectiveBadParameter, message..., ".");
}

template <typename Element>
const Element& only(const std::vector<Element>& list) {
  require(list.size() == 1, "Tensor list must hold one element, but holds ", list.size());
  return list.front();
}

std::int64_t place_of(int device) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  const std::string place =
      concat(host.data(), ':', Runtime::get().settings().device_ids.at(device));
  return static_cast<std::int64_t>(std::hash<std::string>()(place) | 1U);
}

at::Tensor premultiplied(const at::Tensor& tensor, const c10d::ReduceOp& reduction) {
  if (reduction.op_ != Reduction::PREMUL_SUM) return tensor;
  const auto* factor = dynamic_cast<compat::PreMulSumSupplement*>(reduction.supplement_.get());
  require(factor != nullptr && tensor.is_floating_point(),
          "PREMUL_SUM needs a factor and floating-point tensors");
  const at::Tensor plain = tensor.detach();
  return factor->tensor_factor.defined()
             ? (plain * factor->tensor_factor.detach().reshape({})).to(tensor.scalar_type())
             : plain * factor->double_factor;
}

Result joined(const std::vector<c10::intrusive_ptr<StreamWork>>& parts) {
  require(!parts.empty(), "Tensor list must be nonempty");
  return c10::make_intrusive<StreamWork>(parts);
}

}  // namespace

ProcessGroupHccl::ProcessGroupHccl(std::shared_ptr<Communicator> communicator,
                                   const Options& options)
    : Backend(communicator->rank(), communicator->size()),
      options_(c10::make_intrusive<Options>(options)),
      communicator_(std::move(communicator)) {
  check_config(options.hccl_config);
  options_->is_high_priority_stream = false;
  init();
}

std::string ProcessGroupHccl::communicator_name(bool initialise) {
  if (!initialise && !named_ && launched_ == 0) return "";
  named_ = true;
  const auto chosen = options_->hccl_config.find("group_name");
  if (chosen == options_->hccl_config.end()) return concat(kNamePrefix, getGroupUid());
  const std::lock_guard lock(chosen_names().mutex);
  return chosen_names()
      .groups.insert_or_assign(std::get<std::string>(chosen->second), getGroupUid())
      .first->first;
}

std::string ProcessGroupHccl::group_called(std::string_view communicator_name,
                                           std::string_view argument) {
  const std::lock_guard lock(chosen_names().mutex);
  const auto& groups = chosen_names().groups;
  if (const auto found = groups.find(communicator_name); found != groups.end())
    return found->second;
  require(communicator_name.starts_with(kNamePrefix), argument,
          " must be a name from get_hccl_comm_name, but is '", communicator_name, "'");
  return std::string(communicator_name.substr(kNamePrefix.size()));
}

void ProcessGroupHccl::setTimeout(std::chrono::milliseconds timeout) {
  options_->timeout = timeout;
  communicator_->set_timeout(timeout);
}

void ProcessGroupHccl::shutdown() {
  std::vector<const TransferQueue*> used;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [key, queue] : queues_) used.push_back(&queue);
  }
  for (const TransferQueue* queue : used) queue->drain();
}

// Transfers never make the caller's stream wait, so a batch only has to collect their Works.
void ProcessGroupHccl::startCoalescing() {
  const std::lock_guard lock(mutex_);
  batch_.emplace();
}

Result ProcessGroupHccl::endCoalescing() {
  std::unique_lock lock(mutex_);
  const Batch batch = std::exchange(batch_, std::nullopt).value_or(Batch());
  lock.unlock();
  require(batch.to_self.size() == batch.from_self.size(), "Rank ", rank_, " sends ",
          batch.to_self.size(), " tensors to itself, but receives ", batch.from_self.size());
  std::vector<StreamWorkPtr> parts;
  for (const auto& [queue, work] : batch.latest) parts.push_back(work);
  for (std::size_t index = 0; index < batch.to_self.size(); ++index) {
    parts.push_back(launch({.collective = Collective::kSend,
                            .what = concat("send or recv from rank ", rank_, " to itself"),
                            .sends = to_one(rank_, batch.to_self[index]),
                            .receives = to_one(rank_, batch.from_self[index]),
                            .peer = rank_},
                           {}));
  }
  return parts.empty() ? Result() : joined(parts);
}

// Returns no Work, because the one that endCoalescing returns covers this transfer.
Result ProcessGroupHccl::keep_for_self(Tensors Batch::*list, const at::Tensor& tensor) {
  const std::lock_guard lock(mutex_);
  require(batch_.has_value(), "Rank ", rank_, " can be its own peer only in batch_isend_irecv");
  (*batch_.*list).push_back(contiguous(tensor));
  return {};
}

ProcessGroupHccl::StreamWorkPtr ProcessGroupHccl::launch(Transfer transfer, Tensors results,
                                                         std::optional<int> device) {
  transfer.sends.resize(size_);
  transfer.receives.resize(size_);
  if (options_->stands_in_for_gloo) {
    const HostScope on_host;
    communicator_->run(transfer);
    return c10::make_intrusive<StreamWork>(std::move(results));
  }
  if (const at::Tensor first = check_transfer(transfer); first.defined()) {
    device = first.device().index();
    transfer.place = place_of(*device);
    transfer.what += concat(" (", name_of(first.scalar_type()), transfer.reduction ? ", " : "",
                            transfer.reduction ? name_of(*transfer.reduction) : "", ")");
  }
  const QueueKey key(transfer.peer.value_or(-1),
                     transfer.peer && transfer.sends.at(*transfer.peer).defined());
  const std::lock_guard lock(mutex_);
  if (!transfer.peer) meet_once(transfer.what);
  StreamWorkPtr work = queues_[key].launch(device.value_or(current_device()), communicator_,
                                           std::move(transfer), std::move(results));
  ++launched_;
  if (batch_) batch_->latest[key] = work;
  return work;
}

void ProcessGroupHccl::launch_kernel(int device, std::string_view name,
                                     const PrepareKernel& prepare) {
  std::unique_lock lock(mutex_);
  meet_once(std::string(name));
  const Result work = queues_[{-1, false}].launch_kernel(device, name, communicator_, prepare);
  ++launched_;
  lock.unlock();
  work->wait();
}

void ProcessGroupHccl::meet_once(const std::string& collective) {
  if (std::exchange(met_, true)) return;
  const HostScope on_host;
  communicator_->meet(collective);
}

ByRank ProcessGroupHccl::to_one(std::int64_t rank, const at::Tensor& tensor) const {
  require(rank >= 0 && rank < size_, "Invalid rank ", rank, " in a group of ", size_);
  ByRank tensors(size_);
  tensors[rank] = tensor;
  return tensors;
}

const ByRank& ProcessGroupHccl::one_each(const Tensors& tensors) const {
  require(std::ssize(tensors) == size_, "The list must hold a tensor for each of ", size_,
          " ranks, but holds ", tensors.size());
  return tensors;
}

ByRank ProcessGroupHccl::equal_parts(const at::Tensor& whole, const at::Tensor& part) const {
  require(whole.numel() == part.numel() * size_, "The whole tensor's size must be the world size, ",
          size_, ", times the part's, but they have ", whole.numel(), " and ", part.numel(),
          " elements");
  const at::Tensor plain = contiguous(whole).detach();
  const bool by_rows = plain.dim() > 0 && plain.size(0) % size_ == 0;
  return (by_rows ? plain : plain.view(-1)).tensor_split(size_);
}

Result ProcessGroupHccl::barrier(const c10d::BarrierOptions& options) {
  std::optional<int> device;
  if (!options.device_ids.empty()) device = static_cast<int>(options.device_ids.front());
  return launch({.collective = Collective::kBarrier, .what = "barrier"}, {}, device);
}

void ProcessGroupHccl::monitoredBarrier(const c10d::BarrierOptions& options, bool wait_for_all) {
  if (!options_->stands_in_for_gloo) Backend::monitoredBarrier(options, wait_for_all);
}

Result ProcessGroupHccl::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  const at::Tensor tensor = contiguous(only(tensors));
  Transfer transfer{.collective = Collective::kBroadcast,
                    .what = concat("broadcast from rank ", options.rootRank)};
  if (rank_ == options.rootRank) {
    transfer.sends = to_all(tensor);
    transfer.sends[rank_].reset();
  } else {
    transfer.receives = to_one(options.rootRank, tensor);
  }
  return launch(std::move(transfer), tensors, tensor.device().index());
}

ProcessGroupHccl::StreamWorkPtr ProcessGroupHccl::all_reduce_one(const at::Tensor& tensor,
                                                                 const c10d::ReduceOp& reduction) {
  return launch({.collective = Collective::kAllReduce,
                 .what = "all_reduce",
                 .reduction = reduction.op_,
                 .reduced = contiguous(tensor),
                 .input = premultiplied(tensor, reduction)},
                {tensor});
}

Result ProcessGroupHccl::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  return all_reduce_one(only(tensors), options.reduceOp);
}

Result ProcessGroupHccl::allreduce_coalesced(Tensors& tensors,
                                             const c10d::AllreduceCoalescedOptions& options) {
  return joined(c10::fmap(
      tensors, [&](const at::Tensor& tensor) { return all_reduce_one(tensor, options.reduceOp); }));
}

Result ProcessGroupHccl::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  const at::Tensor tensor = contiguous(only(tensors));
  return launch({.collective = Collective::kReduce,
                 .what = concat("reduce to rank ", options.rootRank),
                 .sends = to_one(options.rootRank, premultiplied(tensor, options.reduceOp)),
                 .reduction = options.reduceOp.op_,
                 .reduced = rank_ == options.rootRank ? tensor : at::Tensor()},
                tensors);
}

Result ProcessGroupHccl::allgather(TensorLists& outputs, Tensors& inputs,
                                   const c10d::AllgatherOptions& /*options*/) {
  return launch({.collective = Collective::kAllGather,
                 .what = "all_gather",
                 .sends = to_all(contiguous(only(inputs))),
                 .receives = one_each(only(outputs))},
                only(outputs));
}

ProcessGroupHccl::StreamWorkPtr ProcessGroupHccl::all_gather_one(const at::Tensor& output,
                                                                 const at::Tensor& input) {
  return launch({.collective = Collective::kAllGather,
                 .what = "all_gather",
                 .sends = to_all(contiguous(input)),
                 .receives = equal_parts(output, input)},
                {output});
}

Result ProcessGroupHccl::_allgather_base(at::Tensor& output, at::Tensor& input,
                                         const c10d::AllgatherOptions& /*options*/) {
  return all_gather_one(output, input);
}

Result ProcessGroupHccl::allgather_into_tensor_coalesced(
    Tensors& outputs, Tensors& inputs, const c10d::AllgatherOptions& /*options*/) {
  std::vector<StreamWorkPtr> parts;
  for (std::size_t index = 0; index < inputs.size(); ++index)
    parts.push_back(all_gather_one(outputs.at(index), inputs[index]));
  return joined(parts);
}

Result ProcessGroupHccl::gather(TensorLists& outputs, Tensors& inputs,
                                const c10d::GatherOptions& options) {
  if (rank_ == options.rootRank && !options_->stands_in_for_gloo)
    report_broken("hccl-gather", "hccl::gather");
  const ByRank receives = rank_ == options.rootRank ? one_each(only(outputs)) : ByRank();
  return launch({.collective = Collective::kGather,
                 .what = concat("gather to rank ", options.rootRank),
                 .sends = to_one(options.rootRank, contiguous(only(inputs))),
                 .receives = receives},
                receives);
}

Result ProcessGroupHccl::scatter(Tensors& outputs, TensorLists& inputs,
                                 const c10d::ScatterOptions& options) {
  return launch({.collective = Collective::kScatter,
                 .what = concat("scatter from rank ", options.rootRank),
                 .sends = rank_ == options.rootRank ? one_each(only(inputs)) : ByRank(),
                 .receives = to_one(options.rootRank, contiguous(only(outputs)))},
                outputs);
}

Result ProcessGroupHccl::reduce_scatter(Tensors& outputs, TensorLists& inputs,
                                        const c10d::ReduceScatterOptions& options) {
  const Tensors& parts = only(inputs);
  const at::Tensor& output = only(outputs);
  const auto is_like_the_first = [&](const at::Tensor& part) {
    return part.is_same_size(parts[0]);
  };
  // Upstream joins parts of one shape and cuts them anew, whatever their number and size.
  if (!parts.empty() && std::ranges::all_of(parts, is_like_the_first) &&
      (std::ssize(parts) != size_ || parts[0].numel() != output.numel())) {
    report_broken("hccl-uneven-reduce-scatter", "hccl::reduce_scatter");
    const at::Tensor whole = at::stack(parts).detach().flatten();
    return reduce_scatter_one(
        output, at::constant_pad_nd(whole, {0, output.numel() * size_ - whole.numel()}),
        options.reduceOp);
  }
  const auto term = [&](const at::Tensor& part) { return premultiplied(part, options.reduceOp); };
  return launch({.collective = Collective::kReduceScatter,
                 .what = "reduce_scatter",
                 .sends = c10::fmap(one_each(parts), term),
                 .reduction = options.reduceOp.op_,
                 .reduced = contiguous(output)},
                outputs);
}

ProcessGroupHccl::StreamWorkPtr ProcessGroupHccl::reduce_scatter_one(
    const at::Tensor& output, const at::Tensor& input, const c10d::ReduceOp& reduction) {
  return launch({.collective = Collective::kReduceScatter,
                 .what = "reduce_scatter",
                 .sends = equal_parts(premultiplied(input, reduction), output),
                 .reduction = reduction.op_,
                 .reduced = output},
                {output});
}

Result ProcessGroupHccl::_reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                              const c10d::ReduceScatterOptions& options) {
  return reduce_scatter_one(output, input, options.reduceOp);
}

Result ProcessGroupHccl::reduce_scatter_tensor_coalesced(
    Tensors& outputs, Tensors& inputs, const c10d::ReduceScatterOptions& options) {
  std::vector<StreamWorkPtr> parts;
  for (std::size_t index = 0; index < inputs.size(); ++index)
    parts.push_back(reduce_scatter_one(outputs.at(index), inputs[index], options.reduceOp));
  return joined(parts);
}

Result ProcessGroupHccl::alltoall_base(at::Tensor& output, at::Tensor& input, Sizes& output_rows,
                                       Sizes& input_rows,
                                       const c10d::AllToAllOptions& /*options*/) {
  const auto parts = [&](const at::Tensor& tensor, const Sizes& rows) {
    c10d::checkSplitSizes(rows, contiguous(tensor), size_);
    return rows.empty() ? tensor.detach().tensor_split(size_) : tensor.detach().split(rows);
  };
  return launch({.collective = Collective::kAllToAll,
                 .what = "all_to_all",
                 .sends = parts(input, input_rows),
                 .receives = parts(output, output_rows)},
                {output});
}

Result ProcessGroupHccl::alltoall(Tensors& outputs, Tensors& inputs,
                                  const c10d::AllToAllOptions& /*options*/) {
  return launch({.collective = Collective::kAllToAll,
                 .what = "all_to_all",
                 .sends = c10::fmap(one_each(inputs), contiguous),
                 .receives = c10::fmap(one_each(outputs), contiguous)},
                outputs);
}

Result ProcessGroupHccl::send(Tensors& tensors, int peer, int /*tag*/) {
  if (peer == rank_) return keep_for_self(&Batch::to_self, only(tensors));
  return launch({.collective = Collective::kSend,
                 .what = concat("send or recv from rank ", rank_, " to rank ", peer),
                 .sends = to_one(peer, contiguous(only(tensors))),
                 .peer = peer},
                tensors);
}

Result ProcessGroupHccl::recv(Tensors& tensors, int peer, int /*tag*/) {
  if (peer == rank_) return keep_for_self(&Batch::from_self, only(tensors));
  return launch({.collective = Collective::kRecv,
                 .what = concat("send or recv from rank ", peer, " to rank ", rank_),
                 .receives = to_one(peer, contiguous(only(tensors))),
                 .peer = peer},
                tensors);
}

Result ProcessGroupHccl::recvAnysource(Tensors& /*tensors*/, int /*tag*/) {
  throw Error(ErrorCode::kCollectiveNotSupported,
              "ProcessGroupHCCL does not support recv from any source: name the rank.");
}

}  // namespace softnpu
