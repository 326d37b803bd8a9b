// The first half of expert parallelism: each token goes to the ranks that hold its experts, and may
// be quantised on the way.

#include <ATen/TensorOperators.h>
#include <ATen/ops/tensor.h>

#include "chips/facts.h"
#include "distributed/expert_routes.h"
#include "ops/vendor/quant/mx.h"
#include "ops/vendor/quant/numbers.h"

namespace softnpu {
namespace {

struct DispatchArgs : ExpertParallelArgs {
  TensorArg x{this, "x"};
  OptionalTensorArg scales{this, "scales"};
  OptionalTensorArg expert_scales{this, "expert_scales"};
  IntArg quant_mode{this, "quant_mode"};
  IntArg expert_token_nums_type{this, "expert_token_nums_type"};
  DtypeArg y_dtype{this, "y_dtype"};

  bool is_v2() const { return y_dtype.in_schema(); }
};

// The vendor's quant_mode.
enum class SentAs { kGiven = 0, kStatic = 1, kPerToken = 2, kMx = 4 };

SentAs sent_as(const DispatchArgs& args) {
  const std::int64_t mode = args.quant_mode();
  args.not_implemented_if(args.is_v2() && (mode == 3 || mode == 5), "quant_mode=", mode);
  return static_cast<SentAs>(args.is_v2() ? args.quant_mode.among({0, 1, 2, 4})
                                          : args.quant_mode.among({0, 1, 2}));
}

// Tokens that come quantised travel as they are, and their scales with them.
std::pair<Shaped, Shaped> unchanged_forms(const DispatchArgs& args) {
  const Operand x = args.x();
  const Operand scales = args.scales();
  args.require(args.y_dtype().value_or(x.scalar_type()) == x.scalar_type(),
               "y_dtype must be the dtype of x unless quant_mode is set");
  if (args.is_v2() && x.scalar_type() == at::kInt) {
    scales.expect_given("with an int32 x").expect_dtype(at::kFloat).expect_shape({x.sym_size(0)});
  } else if (args.is_v2() && is_float8(x.scalar_type())) {
    scales.expect_given("with a float8 x").expect_dtype({at::kFloat, at::kByte, kE8M0});
    scales.expect_shape({x.sym_size(0), kAny});
  } else {
    x.expect_dtype(kNarrowFloats);
    scales.expect(!scales, "be None unless quant_mode is set");
  }
  return {like(x), scales ? like(scales) : Shaped{{x.sym_size(0)}, at::kFloat}};
}

// What x and its scales become, before the tokens are repeated for their experts.
std::pair<Shaped, Shaped> sent_forms(const DispatchArgs& args, const Placement& placement) {
  const SentAs mode = sent_as(args);
  const Operand x = args.x().expect_shape({args.expert_ids().sym_size(0), kAny});
  if (mode == SentAs::kGiven) return unchanged_forms(args);
  x.expect_dtype(kNarrowFloats);
  const at::ScalarType dtype = args.y_dtype().value_or(at::kChar);
  const Operand smooth = args.scales().expect_dtype(at::kFloat);
  if (mode == SentAs::kMx) {
    args.require(is_minifloat(dtype) && dtype != kHiFloat8,
                 "quant_mode 4 needs a y_dtype of float8 or float4");
    smooth.expect(!smooth, "be None with quant_mode 4");
    const Sizes pairs = mx_scales_for(x.sym_sizes()).sizes;
    return {quantized_like(x, dtype), Shaped{{pairs[0], pairs[1] * pairs[2]}, at::kByte}};
  }
  args.require(dtype == at::kChar || is_float8(dtype), "y_dtype must be int8 or a float8");
  if (mode == SentAs::kStatic) smooth.expect_given("with quant_mode 1");
  smooth.expect_shape({placement.shared_experts + placement.routed_experts, x.sym_size(1)});
  return {quantized_like(x, dtype), Shaped{{x.sym_size(0)}, at::kFloat}};
}

// Source of the sizes: Ascend/op-plugin, op_plugin/ops/opapi/MoeDistributeDispatch*OpApi.cpp.
Results dispatch_shapes(const DispatchArgs& args) {
  constexpr std::int64_t kNotesARow = 128;
  constexpr std::int64_t kRanksAServer = 8;
  const Placement placement(args);
  const Operand ids = args.expert_ids();
  auto [rows, scales] = sent_forms(args, placement);
  rows.sizes[0] = scales.sizes[0] = placement.capacity;
  args.expert_token_nums_type.among({0, 1});
  c10::SymInt counts = placement.ranks * placement.local_experts();
  if (args.expert_scales().expect_dtype(at::kFloat).expect_shape(ids.sym_sizes()) &&
      (!args.is_v2() || current_chip().has(chips::kDispatchCountsByServer))) {
    counts += placement.global_batch * ids.sym_size(1) * (2 * (placement.ranks / kRanksAServer));
  }
  return {
      rows,
      scales,
      Shaped{{ids.sym_numel().max(args.is_v2() ? placement.capacity * kNotesARow : 0)}, at::kInt},
      Shaped{{placement.local_experts()}, at::kLong},
      Shaped{{counts}, at::kInt},
      Shaped{{args.tp_world_size()}, at::kInt},
      Shaped{{placement.capacity}, at::kFloat}};
}

// A row of `scales` for each route. The shared experts' rows come first.
at::Tensor factors_by_route(const DispatchArgs& args, const Traffic& traffic) {
  if (!args.scales.given()) return {};
  const auto row_of = [&](const Route& route) {
    return route.expert + (route.choice == kNoChoice ? 0 : traffic.placement.shared_experts);
  };
  return args.scales().index_select(0, at::tensor(c10::fmap(traffic.remote, row_of)));
}

// A row for each route, and its scales if it has any.
std::pair<at::Tensor, at::Tensor> rows_to_send(const DispatchArgs& args, const Traffic& traffic,
                                               const Outputs& outputs) {
  const at::Tensor tokens = column_of(traffic.remote, &Route::token);
  const at::Tensor values = args.x().index_select(0, tokens);
  const SentAs mode = sent_as(args);
  if (mode == SentAs::kGiven)
    return {values, args.scales.given() ? args.scales().index_select(0, tokens) : at::Tensor()};
  const auto for_each_route = [&](const at::Tensor& output) {
    return output.new_empty_symint(with_size(output.sym_sizes(), 0, tokens.numel()));
  };
  const at::Tensor rows = for_each_route(outputs[0]);
  const at::ScalarType dtype = args.y_dtype().value_or(at::kChar);
  if (mode == SentAs::kStatic) {
    store_quantized(rows, values * factors_by_route(args, traffic), dtype);
    return {rows, {}};
  }
  const at::Tensor scales = for_each_route(outputs[1]);
  if (mode == SentAs::kMx) {
    quantize_mx(rows, scales.unflatten(1, {scales.size(1) / 2, 2}), values, {.dtype = dtype});
  } else {
    quantize_rows(rows, scales, values, factors_by_route(args, traffic), dtype);
  }
  return {rows, scales};
}

at::Tensor weights_to_send(const DispatchArgs& args, const Traffic& traffic) {
  if (!args.expert_scales.given()) return {};
  const at::Tensor weights = args.expert_scales().contiguous();
  return at::tensor(c10::fmap(traffic.remote, [&](const Route& route) {
    return route.choice == kNoChoice ? 1.0F : weights.const_data_ptr<float>()[route.choice];
  }));
}

// The chip leaves the rest of a result undefined.
void write_start(const at::Tensor& output, const at::Tensor& values) {
  const std::int64_t count = values.defined() ? values.size(0) : 0;
  if (count > 0) output.narrow(0, 0, count).copy_(values);
  output.slice(0, count).zero_();
}

void dispatch_tokens(const DispatchArgs& args, const Outputs& outputs, const Peers& peers) {
  const Traffic traffic(
      args, peers,
      concat("dispatch of ", outputs[0].size(1), " ", name_of(outputs[0].scalar_type())));
  peers.check_together([&] {
    args.require(traffic.arrivals.sum().item<std::int64_t>() <= outputs[0].size(0),
                 "more tokens come than expand_x holds, because some rank's expert_ids repeats an "
                 "expert within a row, or has more columns");
  });
  const auto deliver = [&](const at::Tensor& output, const at::Tensor& sent) {
    write_start(output, sent.defined() ? traffic.to_experts(sent) : sent);
  };
  const auto [rows, scales] = rows_to_send(args, traffic, outputs);
  deliver(outputs[0], rows);
  deliver(outputs[1], scales);
  deliver(outputs[6], weights_to_send(args, traffic));
  write_start(outputs[2], at::tensor(traffic.ordinals));
  const at::Tensor counts = traffic.arrivals.sum(1);
  outputs[3].copy_(args.expert_token_nums_type() == 0 ? counts.cumsum(0) : counts);
  write_start(outputs[4], traffic.arrivals.flatten().cumsum(0));
  outputs[5].zero_();
}

// group_tp has no effect, since tp_world_size is at most 1.
const DefineInGroup<DispatchArgs> dispatch_v1({
    .schema = R"(npu_moe_distribute_dispatch(Tensor x, Tensor expert_ids, str group_ep,
        int ep_world_size, int ep_rank_id, int moe_expert_num, *, Tensor? scales=None,
        Tensor? x_active_mask=None, Tensor? expert_scales=None, str group_tp="",
        int tp_world_size=0, int tp_rank_id=0, int expert_shard_type=0, int shared_expert_num=1,
        int shared_expert_rank_num=0, int quant_mode=0, int global_bs=0,
        int expert_token_nums_type=1) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor))",
    .dtypes = kAnyNarrowFloat,
    .shapes = dispatch_shapes,
    .kernel = dispatch_tokens,
    .no_effect = {"group_tp"},
});

const DefineInGroup<DispatchArgs> dispatch_v2({
    .schema = R"(npu_moe_distribute_dispatch_v2(Tensor x, Tensor expert_ids, str group_ep,
        int ep_world_size, int ep_rank_id, int moe_expert_num, *, Tensor? scales=None,
        Tensor? x_active_mask=None, Tensor? expert_scales=None, Tensor? elastic_info=None,
        Tensor? performance_info=None, str group_tp="", int tp_world_size=0, int tp_rank_id=0,
        int expert_shard_type=0, int shared_expert_num=1, int shared_expert_rank_num=0,
        int quant_mode=0, int global_bs=0, int expert_token_nums_type=1, str comm_alg="",
        int zero_expert_num=0, int copy_expert_num=0, int const_expert_num=0, int? y_dtype=None,
        int? x_dtype=None, int? scales_dtype=None)
        -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor))",
    .dtypes = "float16, bfloat16, float8, int4",
    .shapes = dispatch_shapes,
    .kernel = dispatch_tokens,
    .unsupported = {"elastic_info", "performance_info", "x_dtype", "scales_dtype"},
    .no_effect = {"group_tp"},
});

}  // namespace
}  // namespace softnpu
