#include "distributed/expert_routes.h"

#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>

#include <numeric>

#include "ops/vendor/moe/arrivals.h"

namespace softnpu {
namespace {

constexpr std::int64_t kLargestCount = std::numeric_limits<std::int32_t>::max();

template <typename Number>
std::int64_t count_in(const Number& argument, std::int64_t lowest, std::int64_t end) {
  const std::int64_t value = argument.value_or(0);
  argument.owner().require(value >= lowest && value < end, argument.name(), " must be in [", lowest,
                           ", ", end, "), but is ", value);
  return value;
}

void check_options(const ExpertParallelArgs& args) {
  args.not_implemented_if(args.tp_world_size() == 2, "tp_world_size=2");
  args.tp_world_size.among({0, 1});
  args.tp_rank_id.among({0});
  args.expert_shard_type.among({0});
  // comm_alg picks the chip's links for the transfer.
  args.comm_alg.among({"", "fullmesh", "fullmesh_v1", "fullmesh_v2", "hierarchy"});
}

// One flag for each place in expert_ids.
at::Tensor active_choices(const ExpertParallelArgs& args) {
  const Operand mask = args.x_active_mask();
  const at::IntArrayRef sizes = args.expert_ids.boxed().toTensor().sizes();
  if (!mask) return at::ones(sizes, at::kBool);
  if (mask.dim() == 2) return mask.contiguous();
  mask.expect(mask.slice(0, 0, mask.sum().item<std::int64_t>()).all().item<bool>(),
              "have all its true values before its false ones");
  return mask.unsqueeze(1).expand(sizes).contiguous();
}

Integers values_of(const at::Tensor& vector) {
  const auto* first = vector.const_data_ptr<std::int64_t>();
  return {first, first + vector.numel()};
}

}  // namespace

Placement::Placement(const ExpertParallelArgs& args)
    : ranks(count_in(args.ep_world_size, 1, kLargestCount)),
      rank(count_in(args.ep_rank_id, 0, ranks)),
      shared_ranks(count_in(args.shared_expert_rank_num, 0, ranks)),
      shared_experts(shared_ranks > 0 ? count_in(args.shared_expert_num, 1, shared_ranks + 1) : 0),
      routed_experts(count_in(args.moe_expert_num, 1, kLargestCount)),
      first_copy_expert(routed_experts +
                        count_in(args.zero_expert_num, 0, kLargestCount - routed_experts)),
      first_constant_expert(first_copy_expert +
                            count_in(args.copy_expert_num, 0, kLargestCount - first_copy_expert)),
      all_experts(first_constant_expert +
                  count_in(args.const_expert_num, 0, kLargestCount - first_constant_expert)) {
  check_options(args);
  if (shared_ranks == 0) args.shared_expert_num.among({0, 1});
  args.require(shared_ranks == 0 || shared_ranks % shared_experts == 0,
               "shared_expert_num must divide shared_expert_rank_num");
  args.require(routed_experts % (ranks - shared_ranks) == 0, "moe_expert_num is ", routed_experts,
               ", but must be a multiple of ep_world_size - shared_expert_rank_num, which is ",
               ranks - shared_ranks);

  const Operand ids = args.expert_ids().expect_dtype(at::kInt).expect_rank(2);
  if (const Operand mask = args.x_active_mask().expect_dtype(at::kBool).expect_rank(1, 2))
    mask.expect_shape(ids.sym_sizes().slice(0, mask.dim()));
  global_batch = ids.sym_size(0) * ranks;
  if (const std::int64_t given = count_in(args.global_bs, 0, kLargestCount); given != 0) {
    args.require(given % ranks == 0 && global_batch <= given, "global_bs is ", given,
                 ", but must be 0, or ep_world_size times the most tokens that a rank has");
    global_batch = given;
  }
  if (rank < shared_ranks) {
    const std::int64_t copies = shared_ranks / shared_experts;
    capacity = global_batch / ranks * ((ranks + copies - 1) / copies);
  } else {
    capacity = global_batch * ids.sym_size(1).min(local_experts());
  }
}

at::Tensor column_of(const std::vector<Route>& routes, std::int64_t Route::*field) {
  return at::tensor(c10::fmap(routes, [&](const Route& route) { return route.*field; }));
}

Traffic::Traffic(const ExpertParallelArgs& args, const Peers& peers, const std::string& rows_are)
    : placement(args), peers_(peers) {
  Integers counts;
  peers.check_together([&] {
    args.require(placement.ranks == peers.size() && placement.rank == peers.rank(),
                 "ep_rank_id and ep_world_size are ", placement.rank, " and ", placement.ranks,
                 ", but this is rank ", peers.rank(), " of ", peers.size(), " in group_ep");
    counts = find_routes(args);
  });
  what_ = concat(rows_are, " for ", placement.routed_experts, " experts, ",
                 placement.shared_experts, " shared on ", placement.shared_ranks,
                 " ranks, with global_bs ", placement.global_batch);

  Integers experts_by_rank;
  auto next = counts.begin();
  for (std::int64_t rank = 0; rank < placement.ranks; ++rank) {
    const auto first = std::exchange(next, next + placement.experts_on(rank));
    experts_by_rank.push_back(next - first);
    sent_.push_back(std::reduce(first, next));
  }
  const std::int64_t experts = placement.local_experts();
  const at::Tensor by_rank =
      peers.all_to_all(what_, at::tensor(counts), experts_by_rank, Integers(peers.size(), experts))
          .view({placement.ranks, experts});
  received_ = values_of(by_rank.sum(1));
  arrivals = by_rank.t().contiguous();
  places_ = rows_by_expert(by_rank).argsort();
}

Integers Traffic::find_routes(const ExpertParallelArgs& args) {
  const at::Tensor active = active_choices(args);
  Operand(args.expert_ids().masked_select(active), args.operation(), args.expert_ids.name())
      .expect_within(0, placement.all_experts);
  const Integers ids = args.expert_ids.integers();
  const std::int64_t choices = active.size(1);
  ordinals.assign(ids.size(), 0);
  std::vector<std::vector<Route>> queues(placement.shared_ranks + placement.routed_experts);
  for (std::int64_t token = 0; token < active.size(0); ++token) {
    bool takes_part = false;
    for (std::int64_t choice = token * choices; choice < (token + 1) * choices; ++choice) {
      if (!active.const_data_ptr<bool>()[choice]) continue;
      takes_part = true;
      const Route route{token, choice, ids[choice]};
      if (route.expert >= placement.first_copy_expert) local.push_back(route);
      if (route.expert >= placement.routed_experts) continue;
      std::vector<Route>& queue = queues[placement.shared_ranks + route.expert];
      ordinals[choice] = std::ssize(queue);
      queue.push_back(route);
    }
    // The ranks are dealt in turn to the copies of a shared expert.
    for (std::int64_t expert = 0; takes_part && expert < placement.shared_experts; ++expert) {
      const std::int64_t copies = placement.shared_ranks / placement.shared_experts;
      queues[expert * copies + placement.rank % copies].push_back({token, kNoChoice, expert});
    }
  }
  Integers counts;
  for (const std::vector<Route>& queue : queues) {
    counts.push_back(std::ssize(queue));
    remote.insert(remote.end(), queue.begin(), queue.end());
  }
  return counts;
}

at::Tensor Traffic::to_experts(const at::Tensor& rows) const {
  const at::Tensor came = peers_.all_to_all(what_, rows, sent_, received_);
  return came.index_select(0, places_.argsort());
}

at::Tensor Traffic::from_experts(const at::Tensor& rows) const {
  return peers_.all_to_all(what_, rows.index_select(0, places_), received_, sent_);
}

}  // namespace softnpu
