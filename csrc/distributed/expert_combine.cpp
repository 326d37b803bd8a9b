// The second half of expert parallelism: the experts' results return to their tokens' ranks, which
// add them up by weight.

#include <ATen/TensorOperators.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include "distributed/expert_routes.h"

namespace softnpu {
namespace {

struct CombineArgs : ExpertParallelArgs {
  TensorArg expand_x{this, "expand_x"};
  TensorArg expand_idx{this, "expand_idx"};
  TensorArg ep_send_counts{this, "ep_send_counts"};
  TensorArg expert_scales{this, "expert_scales"};
  OptionalTensorArg shared_expert_x{this, "shared_expert_x"};
  OptionalTensorArg ori_x{this, "ori_x"};
  OptionalTensorArg alpha_1{this, "const_expert_alpha_1"};
  OptionalTensorArg alpha_2{this, "const_expert_alpha_2"};
  OptionalTensorArg constant{this, "const_expert_v"};
  IntArg comm_quant_mode{this, "comm_quant_mode"};
};

struct CombineNormArgs : CombineArgs {
  TensorArg residual_x{this, "residual_x"};
  TensorArg gamma{this, "gamma"};
  FloatArg norm_eps{this, "norm_eps"};
};

Shaped combined_form(const CombineArgs& args) {
  const Placement placement(args);
  const Operand ids = args.expert_ids();
  const Operand x = args.expand_x().expect_dtype(kNarrowFloats).expect_rank(2);
  x.expect(x.sym_size(0) >= placement.capacity, "have the ", placement.capacity,
           " rows that the dispatch returns");
  const auto expect_at_least = [](const Operand& vector, const c10::SymInt& count) {
    vector.expect_dtype(at::kInt).expect_rank(1);
    vector.expect(vector.sym_size(0) >= count, "hold at least ", count, " numbers");
  };
  expect_at_least(args.expand_idx(), ids.sym_numel());
  expect_at_least(args.ep_send_counts(), placement.ranks * placement.local_experts());
  args.expert_scales().expect_dtype(at::kFloat).expect_shape(ids.sym_sizes());
  // The chip may compress rows in transit, in blocks that no source defines. Here they stay exact.
  args.comm_quant_mode.among({0, 2, 4});

  Shaped form{{ids.sym_size(0), x.sym_size(1)}, x.scalar_type()};
  if (const Operand shared = args.shared_expert_x().expect_dtype(form.dtype).expect_rank(2, 3)) {
    shared.expect_shape(with_size(shared.sym_sizes(), -1, x.sym_size(1)))
        .expect_numel(ids.sym_size(0) * x.sym_size(1));
  }
  args.ori_x().expect_dtype(form.dtype).expect_shape(form.sizes);
  if (placement.all_experts > placement.first_copy_expert)
    args.ori_x().expect_given("with copy_expert_num or const_expert_num");
  const std::int64_t constants = placement.all_experts - placement.first_constant_expert;
  for (const Operand& table : {args.alpha_1(), args.alpha_2(), args.constant()}) {
    table.expect_dtype(form.dtype).expect_shape({constants, x.sym_size(1)});
    if (constants > 0) table.expect_given("with const_expert_num");
  }
  return form;
}

// The routes follow from expert_ids, so what the dispatch noted down only has to agree with them.
void check_notes(const CombineArgs& args, const Traffic& traffic) {
  const auto expect_start = [](const Operand& given, const at::Tensor& wanted) {
    given.expect(given.narrow(0, 0, wanted.numel()).to(at::kLong).equal(wanted),
                 "be what the dispatch returned for the same expert_ids and x_active_mask");
  };
  expect_start(args.expand_idx(), at::tensor(traffic.ordinals));
  expect_start(args.ep_send_counts(), traffic.arrivals.flatten().cumsum(0));
  const auto rows = traffic.arrivals.sum().item<std::int64_t>();
  args.expand_x().expect(args.expand_x().size(0) >= rows, "have at least ", rows, " rows");
}

at::Tensor result_of_local_expert(const CombineArgs& args, const Placement& placement,
                                  const Route& route) {
  at::Tensor token = args.ori_x()[route.token].to(at::kFloat);
  const std::int64_t row = route.expert - placement.first_constant_expert;
  if (row < 0) return token;
  return token * args.alpha_1()[row] + args.alpha_2()[row].to(at::kFloat) * args.constant()[row];
}

// In float32. A token that the mask leaves out gets nothing from any expert.
at::Tensor combined(const CombineArgs& args, const Peers& peers) {
  const Operand x = args.expand_x();
  const Traffic traffic(args, peers,
                        concat("combine of ", x.size(1), " ", name_of(x.scalar_type())));
  peers.check_together([&] { check_notes(args, traffic); });
  const at::Tensor results = traffic.from_experts(x).to(at::kFloat);

  const at::Tensor scales = args.expert_scales().contiguous();
  const auto weight_of = [&](const Route& route) {
    return route.choice == kNoChoice ? 1.0F : scales.const_data_ptr<float>()[route.choice];
  };
  at::Tensor sums = at::zeros({scales.size(0), x.size(1)}, at::kFloat);
  results.mul_(at::tensor(c10::fmap(traffic.remote, weight_of)).unsqueeze(1));
  sums.index_add_(0, column_of(traffic.remote, &Route::token), results);
  for (const Route& route : traffic.local)
    sums[route.token].add_(result_of_local_expert(args, traffic.placement, route),
                           weight_of(route));
  if (const Operand shared = args.shared_expert_x()) sums.add_(shared.reshape_as(sums));
  return sums;
}

Results combine_shapes(const CombineArgs& args) {
  return {combined_form(args)};
}

void combine_results(const CombineArgs& args, const Outputs& outputs, const Peers& peers) {
  outputs[0].copy_(combined(args, peers));
}

// The first two serve a tensor-parallel group, and there is none. expand_scales repeats the other
// ranks' expert_scales, so that the chip can add up some results before it sends them.
Names unused_by_combine() {
  return {"group_tp", "tp_send_counts", "expand_scales"};
}

const DefineInGroup<CombineArgs> combine_v1({
    .schema = R"(npu_moe_distribute_combine(Tensor expand_x, Tensor expert_ids, Tensor expand_idx,
        Tensor ep_send_counts, Tensor expert_scales, str group_ep, int ep_world_size,
        int ep_rank_id, int moe_expert_num, *, Tensor? tp_send_counts=None,
        Tensor? x_active_mask=None, Tensor? activation_scale=None, Tensor? weight_scale=None,
        Tensor? group_list=None, Tensor? expand_scales=None, Tensor? shared_expert_x=None,
        str group_tp="", int tp_world_size=0, int tp_rank_id=0, int expert_shard_type=0,
        int shared_expert_num=1, int shared_expert_rank_num=0, int global_bs=0, int out_dtype=0,
        int comm_quant_mode=0, int group_list_type=0) -> Tensor)",
    .dtypes = kAnyNarrowFloat,
    .shapes = combine_shapes,
    .kernel = combine_results,
    .renamed = {{"shared_expert_x", ""}},
    .unsupported = {"activation_scale", "weight_scale", "group_list", "shared_expert_x",
                    "out_dtype", "group_list_type"},
    .no_effect = unused_by_combine(),
});

const DefineInGroup<CombineArgs> combine_v2({
    .schema = R"(npu_moe_distribute_combine_v2(Tensor expand_x, Tensor expert_ids,
        Tensor assist_info_for_combine, Tensor ep_send_counts, Tensor expert_scales, str group_ep,
        int ep_world_size, int ep_rank_id, int moe_expert_num, *, Tensor? tp_send_counts=None,
        Tensor? x_active_mask=None, Tensor? expand_scales=None, Tensor? shared_expert_x=None,
        Tensor? elastic_info=None, Tensor? ori_x=None, Tensor? const_expert_alpha_1=None,
        Tensor? const_expert_alpha_2=None, Tensor? const_expert_v=None,
        Tensor? performance_info=None, str group_tp="", int tp_world_size=0, int tp_rank_id=0,
        int expert_shard_type=0, int shared_expert_num=1, int shared_expert_rank_num=0,
        int global_bs=0, int comm_quant_mode=0, str comm_alg="", int zero_expert_num=0,
        int copy_expert_num=0, int const_expert_num=0) -> Tensor)",
    .dtypes = kAnyNarrowFloat,
    .shapes = combine_shapes,
    .kernel = combine_results,
    .renamed = {{"expand_idx", "assist_info_for_combine"}},
    .unsupported = {"elastic_info", "performance_info"},
    .no_effect = unused_by_combine(),
});

const DefineInGroup<CombineNormArgs> combine_add_rms_norm({
    .schema = R"(npu_moe_distribute_combine_add_rms_norm(Tensor expand_x, Tensor expert_ids,
        Tensor expand_idx, Tensor ep_send_counts, Tensor expert_scales, Tensor residual_x,
        Tensor gamma, str group_ep, int ep_world_size, int ep_rank_id, int moe_expert_num, *,
        Tensor? tp_send_counts=None, Tensor? x_active_mask=None, Tensor? activation_scale=None,
        Tensor? weight_scale=None, Tensor? group_list=None, Tensor? expand_scales=None,
        Tensor? shared_expert_x=None, Tensor? elastic_info=None, Tensor? ori_x=None,
        Tensor? const_expert_alpha_1=None, Tensor? const_expert_alpha_2=None,
        Tensor? const_expert_v=None, str group_tp="", int tp_world_size=0, int tp_rank_id=0,
        int expert_shard_type=0, int shared_expert_num=1, int shared_expert_rank_num=0,
        int global_bs=0, int out_dtype=0, int comm_quant_mode=0, int group_list_type=0,
        str comm_alg="", float norm_eps=1e-06, int zero_expert_num=0, int copy_expert_num=0,
        int const_expert_num=0) -> (Tensor, Tensor, Tensor))",
    .dtypes = kAnyNarrowFloat,
    .shapes = [](const CombineNormArgs& args) -> Results {
      const auto [sizes, dtype] = combined_form(args);
      const Operand residual =
          args.residual_x().expect_dtype(dtype).expect_shape({sizes[0], 1, sizes[1]});
      args.gamma().expect_dtype(dtype).expect_shape({sizes[1]});
      return {like(residual), Shaped{{sizes[0], 1, 1}, at::kFloat}, like(residual)};
    },
    .kernel =
        [](const CombineNormArgs& args, const Outputs& outputs, const Peers& peers) {
          const at::Tensor sums = combined(args, peers).unsqueeze(1) + args.residual_x();
          outputs[1].copy_((sums.square().mean(-1, /*keepdim=*/true) + args.norm_eps()).rsqrt());
          outputs[0].copy_(sums * outputs[1] * args.gamma());
          outputs[2].copy_(sums);
        },
    .unsupported = {"activation_scale", "weight_scale", "group_list", "elastic_info", "out_dtype",
                    "group_list_type"},
    .no_effect = unused_by_combine(),
});

}  // namespace
}  // namespace softnpu
