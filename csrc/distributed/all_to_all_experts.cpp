// The experts' grouped product, with the all-to-all that brings their tokens or returns the
// results. A shared expert's plain product may go with it, which the chip overlaps with the
// transfer.

#include <ATen/ops/tensor.h>

#include <numeric>

#include "distributed/group_operator.h"
#include "ops/vendor/moe/arrivals.h"
#include "ops/vendor/moe/minifloat_groups.h"
#include "ops/vendor/quant/product.h"

namespace softnpu {
namespace {

// Both lists of counts go rank by rank, and within a rank expert by expert.
struct ExchangeArgs : Arguments {
  TensorArg gmm_x{this, "gmm_x"};
  TensorArg gmm_weight{this, "gmm_weight"};
  StringArg group{this, "hcom"};
  IntArg ep_world_size{this, "ep_world_size"};
  IntListArg send_counts{this, "send_counts"};
  IntListArg recv_counts{this, "recv_counts"};
  OptionalTensorArg mm_x{this, "mm_x"};
  OptionalTensorArg mm_weight{this, "mm_weight"};
  OptionalBoolArg trans_gmm_weight{this, "trans_gmm_weight"};
  OptionalBoolArg trans_mm_weight{this, "trans_mm_weight"};
  OptionalBoolArg permute_out_flag{this, "permute_out_flag"};
  OptionalStringArg comm_mode{this, "comm_mode"};
};

// Returns how many rows this rank receives.
std::int64_t check_exchange(const ExchangeArgs& args) {
  constexpr std::int64_t kMostRows = 52428800;
  const std::int64_t ranks = args.ep_world_size.among({2, 4, 8, 16, 32, 64, 128, 256});
  const c10::SymInt experts = args.gmm_weight().expect_rank(3).sym_size(0);
  const auto total_of = [&](const IntListArg& list) {
    const Integers counts = list();
    args.require(experts * ranks == std::ssize(counts), list.name(), " must hold ", experts * ranks,
                 " counts, one for each expert of each rank");
    for (const std::int64_t count : counts)
      args.require(count >= 0 && count <= kMostRows, list.name(), " cannot hold ", count);
    return std::reduce(counts.begin(), counts.end());
  };
  args.require(args.gmm_x().expect_rank(2).sym_size(0) == total_of(args.send_counts),
               "send_counts must add up to the rows of gmm_x");
  args.require(args.mm_x.given() == args.mm_weight.given(),
               "mm_x and mm_weight must be given together");
  // comm_mode picks the chip's engine for the transfer.
  args.comm_mode.among({"aiv", "ai_cpu", "ccu", ""});
  return total_of(args.recv_counts);
}

at::Tensor counts_by_rank(const ExchangeArgs& args, const IntListArg& list) {
  return at::tensor(list()).view({args.ep_world_size(), args.gmm_weight().size(0)});
}

void check_counts_agree(const ExchangeArgs& args, const Peers& peers) {
  peers.check_together([&] {
    args.require(args.ep_world_size() == peers.size(), "ep_world_size is ", args.ep_world_size(),
                 ", but the group has ", peers.size(), " ranks");
  });
  const Integers one_each(peers.size(), 1);
  const at::Tensor coming =
      peers.all_to_all(concat(args.operation(), " (send_counts)"),
                       counts_by_rank(args, args.send_counts), one_each, one_each);
  peers.check_together([&] {
    args.require(coming.equal(counts_by_rank(args, args.recv_counts)),
                 "recv_counts must be what the ranks' send_counts give to this one");
  });
}

at::Tensor exchanged(const ExchangeArgs& args, const Peers& peers, const at::Tensor& rows) {
  const auto totals = [&](const IntListArg& list) {
    const at::Tensor sums = counts_by_rank(args, list).sum(1);
    const auto* first = sums.const_data_ptr<std::int64_t>();
    return Integers(first, first + sums.numel());
  };
  return peers.all_to_all(concat(args.operation(), " (", name_of(rows.scalar_type()), ")"),
                          rows.contiguous(), totals(args.send_counts), totals(args.recv_counts));
}

// The rows that come to this rank, sorted by expert.
at::Tensor arrived(const ExchangeArgs& args, const Peers& peers, const at::Tensor& rows) {
  return exchanged(args, peers, rows)
      .index_select(0, rows_by_expert(counts_by_rank(args, args.recv_counts)));
}

std::vector<Group> groups_of(const at::Tensor& counts) {
  std::vector<Group> groups;
  for (std::int64_t expert = 0; expert < counts.size(1); ++expert)
    groups.push_back(
        {expert, rows_in(groups), counts.select(1, expert).sum().item<std::int64_t>()});
  return groups;
}

Shaped product_form(const Operand& x, const Operand& weight, bool transposed) {
  x.expect_dtype(kNarrowFloats).expect_rank(2);
  weight.expect_dtype(x.scalar_type())
      .expect(weight.sym_size(transposed ? -1 : -2) == x.sym_size(1), "have ", x.sym_size(1),
              transposed ? " columns" : " rows");
  return {{x.sym_size(0), weight.sym_size(transposed ? -2 : -1)}, x.scalar_type()};
}

void add_arrivals(const ExchangeArgs& args, std::int64_t rows, Results& results) {
  results.emplace_back(c10::IValue(at::Tensor()));
  if (args.permute_out_flag.value_or(false))
    results.back() = Shaped{{rows, args.gmm_x().sym_size(1)}, args.gmm_x().scalar_type()};
}

Results exchange_shapes(const ExchangeArgs& args) {
  const std::int64_t rows = check_exchange(args);
  Shaped routed =
      product_form(args.gmm_x(), args.gmm_weight(), args.trans_gmm_weight.value_or(false));
  routed.sizes[0] = rows;
  Results results{routed, c10::IValue(at::Tensor())};
  const bool transposed = args.trans_mm_weight.value_or(false);
  if (args.mm_x.given())
    results[1] = product_form(args.mm_x(), args.mm_weight().expect_rank(2), transposed);
  if (args.permute_out_flag.in_schema()) add_arrivals(args, rows, results);
  return results;
}

void multiply_routed(const ExchangeArgs& args, const at::Tensor& rows, const at::Tensor& counts,
                     const at::Tensor& out) {
  const at::Tensor weights =
      args.trans_gmm_weight.value_or(false) ? args.gmm_weight().mT() : args.gmm_weight();
  for (const auto& [number, start, count] : groups_of(counts)) {
    ScaledProduct{.left = rows.narrow(0, start, count),
                  .right = weights[number],
                  .out = out.narrow(0, start, count)}
        .run();
  }
}

void multiply_shared(const ExchangeArgs& args, const at::Tensor& out) {
  if (!args.mm_x.given()) return;
  const at::Tensor weight =
      args.trans_mm_weight.value_or(false) ? args.mm_weight().t() : args.mm_weight();
  ScaledProduct{.left = args.mm_x(), .right = weight, .out = out}.run();
}

const DefineInGroup<ExchangeArgs> alltoallv_gmm({
    .schema = R"(npu_alltoallv_gmm(Tensor gmm_x, Tensor gmm_weight, str hcom, int ep_world_size,
        int[] send_counts, int[] recv_counts, *, Tensor? send_counts_tensor=None,
        Tensor? recv_counts_tensor=None, Tensor? mm_x=None, Tensor? mm_weight=None,
        bool trans_gmm_weight=False, bool trans_mm_weight=False, bool permute_out_flag=False,
        str? comm_mode=None) -> (Tensor, Tensor, Tensor))",
    .dtypes = kAnyNarrowFloat,
    .shapes = exchange_shapes,
    .kernel =
        [](const ExchangeArgs& args, const Outputs& outputs, const Peers& peers) {
          check_counts_agree(args, peers);
          const at::Tensor rows = arrived(args, peers, args.gmm_x());
          multiply_routed(args, rows, counts_by_rank(args, args.recv_counts), outputs[0]);
          multiply_shared(args, outputs[1]);
          if (outputs[2].defined()) outputs[2].copy_(rows);
        },
    .unsupported = {"send_counts_tensor", "recv_counts_tensor"},
});

const DefineInGroup<ExchangeArgs> gmm_alltoallv({
    .schema = R"(npu_gmm_alltoallv(Tensor gmm_x, Tensor gmm_weight, str hcom, int ep_world_size,
        int[] send_counts, int[] recv_counts, *, Tensor? send_counts_tensor=None,
        Tensor? recv_counts_tensor=None, Tensor? mm_x=None, Tensor? mm_weight=None,
        bool trans_gmm_weight=False, bool trans_mm_weight=False, str? comm_mode=None)
        -> (Tensor, Tensor))",
    .dtypes = kAnyNarrowFloat,
    .shapes = exchange_shapes,
    .kernel =
        [](const ExchangeArgs& args, const Outputs& outputs, const Peers& peers) {
          check_counts_agree(args, peers);
          const at::Tensor counts = counts_by_rank(args, args.send_counts);
          const at::Tensor results =
              outputs[0].new_empty({args.gmm_x().size(0), outputs[0].size(1)});
          multiply_routed(args, args.gmm_x(), counts, results);
          outputs[0].copy_(
              exchanged(args, peers, results.index_select(0, rows_by_expert(counts).argsort())));
          multiply_shared(args, outputs[1]);
        },
    .unsupported = {"send_counts_tensor", "recv_counts_tensor"},
});

// What the schema says of a quantised operand, under names that start with the operand's own.
struct ScalingArgs {
  OptionalTensorArg scale;
  OptionalIntArg quant_mode;
  DtypeArg dtype;
  DtypeArg scale_dtype;
};

struct QuantizedExchangeArgs : ExchangeArgs {
  ScalingArgs of_gmm_x{{this, "gmm_x_scale"},
                       {this, "gmm_x_quant_mode"},
                       {this, "gmm_x_dtype"},
                       {this, "gmm_x_scale_dtype"}};
  ScalingArgs of_gmm_weight{{this, "gmm_weight_scale"},
                            {this, "gmm_weight_quant_mode"},
                            {this, "gmm_weight_dtype"},
                            {this, "gmm_weight_scale_dtype"}};
  ScalingArgs of_mm_x{{this, "mm_x_scale"},
                      {this, "mm_x_quant_mode"},
                      {this, "mm_x_dtype"},
                      {this, "mm_x_scale_dtype"}};
  ScalingArgs of_mm_weight{{this, "mm_weight_scale"},
                           {this, "mm_weight_quant_mode"},
                           {this, "mm_weight_dtype"},
                           {this, "mm_weight_scale_dtype"}};
  DtypeArg gmm_y_dtype{this, "gmm_y_dtype"};
  DtypeArg mm_y_dtype{this, "mm_y_dtype"};
  IntListArg group_size{this, "group_size"};
};

MinifloatGroups::Rows scaled_operand(const Operand& values, const ScalingArgs& scaling) {
  constexpr std::int64_t kPerTensor = 1;
  constexpr std::int64_t kMicroscaled = 6;
  const at::ScalarType dtype = real_dtype(values, scaling.dtype);
  values.expect(is_minifloat(dtype), "be float8 or float4");
  const Operand scale = scaling.scale().expect_given("for a quantised operand");
  const bool is_mx = real_dtype(scale, scaling.scale_dtype) == kE8M0;
  if (!is_mx) scale.expect_dtype(at::kFloat).expect_numel(1);
  if (scaling.quant_mode.given()) scaling.quant_mode.among({is_mx ? kMicroscaled : kPerTensor});
  return {values, dtype, scale};
}

MinifloatGroups scaled_groups(MinifloatGroups::Rows rows, const MinifloatGroups::Rows& weight) {
  return {std::move(rows), {{weight.values}, weight.dtype, {weight.scales}}};
}

MinifloatGroups shared_product(const QuantizedExchangeArgs& args) {
  return scaled_groups(scaled_operand(args.mm_x(), args.of_mm_x),
                       scaled_operand(args.mm_weight().expect_rank(2), args.of_mm_weight));
}

at::ScalarType result_dtype(const DtypeArg& argument) {
  const std::optional<at::ScalarType> dtype = argument();
  argument.owner().require(dtype == at::kHalf || dtype == at::kBFloat16, argument.name(),
                           " must be float16 or bfloat16");
  return dtype.value_or(at::kHalf);
}

Results quantized_exchange_shapes(const QuantizedExchangeArgs& args) {
  const std::int64_t rows = check_exchange(args);
  const MinifloatGroups routed =
      scaled_groups(scaled_operand(args.gmm_x(), args.of_gmm_x),
                    scaled_operand(args.gmm_weight(), args.of_gmm_weight));
  const Integers sizes = args.group_size();
  args.require(sizes.empty() || sizes == Integers{0, 0, 0} || sizes == Integers{1, 1, kMxBlock},
               "group_size must be [0, 0, 0], or [1, 1, 32] for MX");
  Results results{Shaped{{rows, routed.width()}, result_dtype(args.gmm_y_dtype)},
                  c10::IValue(at::Tensor())};
  if (args.mm_x.given()) {
    const MinifloatGroups shared = shared_product(args);
    results[1] = Shaped{{args.mm_x().sym_size(0), shared.width()}, result_dtype(args.mm_y_dtype)};
  }
  add_arrivals(args, rows, results);
  return results;
}

void exchange_quantized(const QuantizedExchangeArgs& args, const Outputs& outputs,
                        const Peers& peers) {
  check_counts_agree(args, peers);
  const auto delivered = [&](const Operand& own) {
    return Operand(arrived(args, peers, own.view(at::kByte)).view(own.scalar_type()),
                   args.operation(), own.argument_name());
  };
  MinifloatGroups::Rows rows = scaled_operand(args.gmm_x(), args.of_gmm_x);
  rows.values = delivered(rows.values);
  // MX scales travel with their rows. A scale for the whole tensor is the receiving rank's.
  if (rows.scales.itemsize() == 1) rows.scales = delivered(rows.scales);
  if (outputs[2].defined()) outputs[2].copy_(rows.values);
  const MinifloatGroups routed =
      scaled_groups(rows, scaled_operand(args.gmm_weight(), args.of_gmm_weight));
  for (const Group& group : groups_of(counts_by_rank(args, args.recv_counts)))
    outputs[0].narrow(0, group.start, group.rows).copy_(routed.product(group));
  if (args.mm_x.given()) outputs[1].copy_(shared_product(args).product({0, 0, outputs[1].size(0)}));
}

const DefineInGroup<QuantizedExchangeArgs> alltoallv_quant_gmm({
    .schema = R"(npu_alltoallv_quant_gmm(Tensor gmm_x, Tensor gmm_weight, Tensor gmm_x_scale,
        Tensor gmm_weight_scale, str hcom, int ep_world_size, int[] send_counts, int[] recv_counts,
        int gmm_y_dtype, *, Tensor? send_counts_tensor=None, Tensor? recv_counts_tensor=None,
        Tensor? mm_x=None, Tensor? mm_weight=None, Tensor? mm_x_scale=None,
        Tensor? mm_weight_scale=None, int? gmm_x_quant_mode=None, int? gmm_weight_quant_mode=None,
        int? mm_x_quant_mode=None, int? mm_weight_quant_mode=None, bool permute_out_flag=False,
        int[]? group_size=None, int? gmm_x_dtype=None, int? gmm_weight_dtype=None,
        int? gmm_x_scale_dtype=None, int? gmm_weight_scale_dtype=None, int? mm_x_dtype=None,
        int? mm_weight_dtype=None, int? mm_x_scale_dtype=None, int? mm_weight_scale_dtype=None,
        int? mm_y_dtype=None, str? comm_mode=None) -> (Tensor, Tensor, Tensor))",
    .dtypes = "float8, float4",
    .shapes = quantized_exchange_shapes,
    .kernel = exchange_quantized,
    .unsupported = {"send_counts_tensor", "recv_counts_tensor"},
});

}  // namespace
}  // namespace softnpu
