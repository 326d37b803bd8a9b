// Moves and reduces host tensors among the ranks of a group, with nothing but a transport's send
// and receive. Each call blocks, and starts with the ranks comparing what they were asked to do,
// so that a mismatch is an error on all of them and not a hang or a wrong sum.
#pragma once

#include <atomic>
#include <string>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <vector>

namespace softnpu {

// A tensor for each rank; undefined where nothing goes to it or comes from it.
using ByRank = std::vector<at::Tensor>;

struct Transfer {
  std::string what;  // Alike on all ranks: "broadcast of float32 from rank 0".
  ByRank sends;
  ByRank receives;
  // If given, what the ranks send here is not received but reduced, into `reduced`.
  std::optional<c10d::ReduceOp::RedOpType> reduction;
  at::Tensor reduced;
  // Instead of all those tensors, for an all-reduce.
  at::Tensor input;
  std::optional<int> peer;  // Only this rank takes part.
  std::int64_t place = 0;   // Stands for the host and the device; 0 if none is used.
};

class Communicator {
 public:
  explicit Communicator(c10::intrusive_ptr<c10d::Backend> transport)
      : transport_(std::move(transport)) {}

  // Waits until every rank has come to its first collective, as HCCL does.
  void meet(const std::string& collective);
  // Collectives come one at a time, and so do the transfers in each direction with each peer.
  void run(const Transfer& transfer);

 private:
  using Pending = std::vector<c10::intrusive_ptr<c10d::Work>>;

  [[noreturn]] void fail(const std::string& what, const std::exception& cause);
  void agree(const Transfer& transfer, int channel);
  Pending post(const ByRank& sends, const ByRank& receives, int channel);
  void exchange(const ByRank& sends, const ByRank& receives, int channel);
  void reduce(const ByRank& sends, const at::Tensor& out, c10d::ReduceOp::RedOpType reduction);
  void all_reduce(const Transfer& transfer);

  int rank() const { return transport_->getRank(); }
  int size() const { return transport_->getSize(); }

  const c10::intrusive_ptr<c10d::Backend> transport_;
  std::atomic<bool> broken_ = false;
};

}  // namespace softnpu
