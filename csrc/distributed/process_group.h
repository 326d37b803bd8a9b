// The `hccl` backend of torch.distributed. Each collective becomes a Transfer: what goes to each
// rank, and what comes from it.
#pragma once

#include "distributed/checks.h"
#include "distributed/transfer_queue.h"

namespace softnpu {

class ProcessGroupHccl final : public c10d::Backend {
 public:
  using Tensors = std::vector<at::Tensor>;
  using TensorLists = std::vector<Tensors>;
  using Sizes = std::vector<std::int64_t>;
  using Result = c10::intrusive_ptr<c10d::Work>;

  struct Options : c10d::Backend::Options {
    Options() : c10d::Backend::Options("hccl") {}
    // Except for the config's group_name, these tune the chip's links and change nothing here.
    HcclConfig hccl_config;
    std::chrono::milliseconds op_timeout = kNoTimeout;
    bool is_high_priority_stream = false;
    std::string group_id;
    // A dry run's one rank has such a group in place of each Gloo one. It takes CPU tensors.
    bool stands_in_for_gloo = false;
  };

  ProcessGroupHccl(std::shared_ptr<Communicator> communicator, const Options& options);

  // The name that fused operators take as `hcom`. It is empty until the group has been used, or
  // the name has been asked for with `initialise`.
  std::string communicator_name(bool initialise);
  // The name under which PyTorch knows that group.
  static std::string group_called(std::string_view communicator_name,
                                  std::string_view argument = "hcom");
  // Runs an operator's task in its turn among the collectives, and makes the current stream wait.
  void launch_kernel(int device, std::string_view name, const PrepareKernel& prepare);

  const std::string getBackendName() const override {
    return options_->stands_in_for_gloo ? "gloo" : "hccl";
  }
  c10::intrusive_ptr<c10d::Backend::Options> getBackendOptions() override { return options_; }
  void setTimeout(std::chrono::milliseconds timeout) override;
  void setSequenceNumberForGroup() override {}
  std::uint64_t getSequenceNumberForGroup() override { return launched_; }
  void shutdown() override;

  bool supportsCoalescing() const override { return true; }
  void startCoalescing() override;
  Result endCoalescing() override;

  Result barrier(const c10d::BarrierOptions& options) override;
  void monitoredBarrier(const c10d::BarrierOptions& options, bool wait_for_all) override;
  Result broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override;
  Result allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  Result allreduce_coalesced(Tensors& tensors,
                             const c10d::AllreduceCoalescedOptions& options) override;
  Result reduce(Tensors& tensors, const c10d::ReduceOptions& options) override;
  Result allgather(TensorLists& outputs, Tensors& inputs,
                   const c10d::AllgatherOptions& options) override;
  Result _allgather_base(at::Tensor& output, at::Tensor& input,
                         const c10d::AllgatherOptions& options) override;
  Result allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                         const c10d::AllgatherOptions& options) override;
  Result gather(TensorLists& outputs, Tensors& inputs, const c10d::GatherOptions& options) override;
  Result scatter(Tensors& outputs, TensorLists& inputs,
                 const c10d::ScatterOptions& options) override;
  Result reduce_scatter(Tensors& outputs, TensorLists& inputs,
                        const c10d::ReduceScatterOptions& options) override;
  Result _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                              const c10d::ReduceScatterOptions& options) override;
  Result reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                         const c10d::ReduceScatterOptions& options) override;
  Result alltoall_base(at::Tensor& output, at::Tensor& input, Sizes& output_rows, Sizes& input_rows,
                       const c10d::AllToAllOptions& options) override;
  Result alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) override;
  // HCCL matches these by their order, and ignores tags.
  Result send(Tensors& tensors, int peer, int tag) override;
  Result recv(Tensors& tensors, int peer, int tag) override;
  Result recvAnysource(Tensors& tensors, int tag) override;

 private:
  using StreamWorkPtr = c10::intrusive_ptr<StreamWork>;

  using QueueKey = std::pair<int, bool>;  // The peer, or -1 for collectives, and whether it sends.

  struct Batch {
    std::map<QueueKey, StreamWorkPtr> latest;
    Tensors to_self;
    Tensors from_self;
  };

  Result keep_for_self(Tensors Batch::*list, const at::Tensor& tensor);
  StreamWorkPtr launch(Transfer transfer, Tensors results,
                       std::optional<int> device = std::nullopt);
  // The caller must hold the mutex.
  void meet_once(const std::string& collective);
  StreamWorkPtr all_reduce_one(const at::Tensor& tensor, const c10d::ReduceOp& reduction);
  StreamWorkPtr all_gather_one(const at::Tensor& output, const at::Tensor& input);
  StreamWorkPtr reduce_scatter_one(const at::Tensor& output, const at::Tensor& input,
                                   const c10d::ReduceOp& reduction);

  ByRank to_all(const at::Tensor& tensor) const { return ByRank(size_, tensor); }
  ByRank to_one(std::int64_t rank, const at::Tensor& tensor) const;
  const ByRank& one_each(const Tensors& tensors) const;
  ByRank equal_parts(const at::Tensor& whole, const at::Tensor& part) const;

  const c10::intrusive_ptr<Options> options_;
  const std::shared_ptr<Communicator> communicator_;

  std::mutex mutex_;
  std::map<QueueKey, TransferQueue> queues_;
  bool met_ = false;
  std::optional<Batch> batch_;
  std::atomic<std::uint64_t> launched_ = 0;
  std::atomic<bool> named_ = false;
};

}  // namespace softnpu
