// What dispatch and combine have in common: which rank holds which expert, where each token goes,
// and the exchange of rows along those routes.
#pragma once

#include "distributed/group_operator.h"

namespace softnpu {

struct ExpertParallelArgs : Arguments {
  TensorArg expert_ids{this, "expert_ids"};
  StringArg group{this, "group_ep"};
  IntArg ep_world_size{this, "ep_world_size"};
  IntArg ep_rank_id{this, "ep_rank_id"};
  IntArg moe_expert_num{this, "moe_expert_num"};
  OptionalTensorArg x_active_mask{this, "x_active_mask"};
  IntArg tp_world_size{this, "tp_world_size"};
  IntArg tp_rank_id{this, "tp_rank_id"};
  IntArg expert_shard_type{this, "expert_shard_type"};
  IntArg shared_expert_num{this, "shared_expert_num"};
  IntArg shared_expert_rank_num{this, "shared_expert_rank_num"};
  IntArg global_bs{this, "global_bs"};
  OptionalStringArg comm_alg{this, "comm_alg"};
  OptionalIntArg zero_expert_num{this, "zero_expert_num"};
  OptionalIntArg copy_expert_num{this, "copy_expert_num"};
  OptionalIntArg const_expert_num{this, "const_expert_num"};
};

// The first ranks hold one copy of a shared expert each, and the others divide the routed experts.
// The constructor checks all of ExpertParallelArgs, but reads no data.
struct Placement {
  explicit Placement(const ExpertParallelArgs& args);

  std::int64_t experts_on(std::int64_t some_rank) const {
    return some_rank < shared_ranks ? 1 : routed_experts / (ranks - shared_ranks);
  }
  std::int64_t local_experts() const { return experts_on(rank); }

  std::int64_t ranks;
  std::int64_t rank;
  std::int64_t shared_ranks;
  std::int64_t shared_experts;  // 0 if no rank holds one.
  std::int64_t routed_experts;
  // After the routed experts come three kinds that need no rank: zero, copy and constant ones.
  std::int64_t first_copy_expert;
  std::int64_t first_constant_expert;
  std::int64_t all_experts;
  c10::SymInt global_batch;
  c10::SymInt capacity;  // The most rows that can come to this rank.
};

// Stands for Route::choice in the route to a shared expert, which no token chooses.
inline constexpr std::int64_t kNoChoice = -1;

// One token's way to one expert.
struct Route {
  std::int64_t token;
  std::int64_t choice;  // The place in the flattened expert_ids.
  std::int64_t expert;  // Shared experts have their own numbers, from 0.
};

// One field of each route, as an int64 tensor.
at::Tensor column_of(const std::vector<Route>& routes, std::int64_t Route::*field);

// The routes of this rank's tokens, and how many rows come to its experts. All ranks must construct
// it together, with the same description of their rows.
class Traffic {
 public:
  Traffic(const ExpertParallelArgs& args, const Peers& peers, const std::string& rows_are);

  // Takes a row for each remote route. Returns what came, sorted by expert and then by rank.
  at::Tensor to_experts(const at::Tensor& rows) const;
  // The inverse. Rows after those that came are ignored.
  at::Tensor from_experts(const at::Tensor& rows) const;

  const Placement placement;
  std::vector<Route> remote;  // Sorted by rank, expert and token.
  std::vector<Route> local;   // To copy and constant experts.
  // For each choice, how many earlier ones went to the same expert. 0 if it is not sent.
  Integers ordinals;
  at::Tensor arrivals;  // (local experts, ranks): how many rows come from each rank.

 private:
  // Returns how many rows go to each expert of each rank.
  Integers find_routes(const ExpertParallelArgs& args);

  const Peers& peers_;
  std::string what_;
  Integers sent_;      // For each rank.
  Integers received_;  // For each rank.
  at::Tensor places_;  // For each row in the order of arrival, its place once sorted by expert.
};

}  // namespace softnpu
