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

enum class Collective {
  kBarrier,
  kBroadcast,
  kAllReduce,
  kReduce,
  kAllGather,
  kGather,
  kScatter,
  kReduceScatter,
  kAllToAll,
  kSend,
  kRecv,
};

// One rank's part in a collective, or in a send and its recv.
struct Transfer {
  Collective collective;
  // Describes the call in messages, such as "broadcast from rank 0 (float32)". The ranks compare it
  // to find out whether they made the same call.
  std::string what;
  ByRank sends;
  ByRank receives;
  // If given, what the ranks send here is not received but reduced, into `reduced`.
  std::optional<c10d::ReduceOp::RedOpType> reduction;
  at::Tensor reduced;
  // An all-reduce has this in place of `sends` and `receives`.
  at::Tensor input;
  std::optional<int> peer;  // For a send or a recv, the one other rank that takes part.
  std::int64_t place = 0;  // A hash of the host's name and the device's id; 0 if no device is used.
  bool is_skipped = false;  // This rank's dry run leaves the data out, so all ranks must.
};

class Communicator {
 public:
  // Without a transport, this is a dry run's one rank: see lone_rank.cpp.
  Communicator(int rank, int size, c10::intrusive_ptr<c10d::Backend> transport)
      : rank_(rank), size_(size), transport_(std::move(transport)) {}

  // Waits until every rank has come to its first collective, as HCCL does.
  void meet(const std::string& collective);
  // Collectives come one at a time, and so do the transfers in each direction with each peer.
  // Returns whether the results were written, which only in a dry run they may not be.
  bool run(const Transfer& transfer);
  void set_timeout(std::chrono::milliseconds timeout);

  int rank() const { return rank_; }
  int size() const { return size_; }

 private:
  using Pending = std::vector<c10::intrusive_ptr<c10d::Work>>;

  [[noreturn]] void fail(const std::string& what, const std::exception& cause);
  // Returns whether every rank has data to move.
  bool agree(const Transfer& transfer, int channel);
  void move_data(const Transfer& transfer, int channel);
  Pending post(const ByRank& sends, const ByRank& receives, int channel);
  void exchange(const ByRank& sends, const ByRank& receives, int channel);
  void reduce(const ByRank& sends, const at::Tensor& out, c10d::ReduceOp::RedOpType reduction);
  void all_reduce(const Transfer& transfer);

  const int rank_;
  const int size_;
  const c10::intrusive_ptr<c10d::Backend> transport_;
  std::atomic<bool> broken_ = false;
};

}  // namespace softnpu
