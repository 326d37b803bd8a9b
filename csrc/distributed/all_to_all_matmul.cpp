// A product and an all-to-all of equal parts, which turns a split by rows into one by columns.

#include "distributed/group_operator.h"
#include "ops/vendor/quant/product.h"

namespace softnpu {
namespace {

struct ReshardingArgs : Arguments {
  TensorArg x1{this, "x1"};
  TensorArg x2{this, "x2"};
  StringArg group{this, "hcom"};
  IntArg world_size{this, "world_size"};
  OptionalTensorArg bias{this, "bias"};
  IntListArg all2all_axes{this, "all2all_axes"};
  OptionalBoolArg all2all_out_flag{this, "all2all_out_flag"};
  OptionalStringArg comm_mode{this, "comm_mode"};
};

// Each row of x2 meets a column of x1, or of `joined` such matrices side by side.
void check_resharding(const ReshardingArgs& args, std::int64_t joined, const Integers& axes) {
  const Operand left = args.x1().expect_dtype(kNarrowFloats).expect_rank(2);
  const Operand right =
      args.x2().expect_dtype(left.scalar_type()).expect_shape({left.sym_size(1) * joined, kAny});
  args.bias().expect_dtype({left.scalar_type(), at::kFloat}).expect_shape({right.sym_size(1)});
  args.require(!args.all2all_axes.given() || args.all2all_axes() == axes, "all2all_axes must be [",
               c10::Join(", ", axes), "] or None");
  // comm_mode picks the chip's engine for the transfer.
  args.comm_mode.among({"aiv", "ai_cpu", "ccu", ""});
}

// `parts` has a matrix for each rank, and so has the result.
at::Tensor swap_parts(const ReshardingArgs& args, const Peers& peers, const at::Tensor& parts) {
  peers.check_together([&] {
    args.require(args.world_size() == peers.size(), "world_size is ", args.world_size(),
                 ", but the group has ", peers.size(), " ranks");
  });
  const Integers one_each(peers.size(), 1);
  return peers.all_to_all(
      concat(args.operation(), " of ", parts.sizes(), " ", name_of(parts.scalar_type())),
      parts.contiguous(), one_each, one_each);
}

const DefineInGroup<ReshardingArgs> all_to_all_matmul({
    .schema = R"(npu_all_to_all_matmul(Tensor x1, Tensor x2, str hcom, int world_size,
        Tensor? bias=None, int[]? all2all_axes=None, bool all2all_out_flag=True,
        str? comm_mode=None) -> (Tensor, Tensor))",
    .dtypes = kAnyNarrowFloat,
    .shapes = [](const ReshardingArgs& args) -> Results {
      const std::int64_t ranks = args.world_size.among({2, 4, 8, 16});
      check_resharding(args, ranks, {-2, -1});
      const Operand left = args.x1();
      left.expect(left.sym_size(0) % ranks == 0, "have rows that world_size divides");
      const c10::SymInt rows = left.sym_size(0) / ranks;
      Results results{Shaped{{rows, args.x2().sym_size(1)}, left.scalar_type()},
                      c10::IValue(at::Tensor())};
      if (args.all2all_out_flag.value_or(true))
        results[1] = Shaped{{rows, args.x2().sym_size(0)}, left.scalar_type()};
      return results;
    },
    .kernel =
        [](const ReshardingArgs& args, const Outputs& outputs, const Peers& peers) {
          const at::Tensor parts = args.x1().unflatten(0, {args.world_size(), outputs[0].size(0)});
          const at::Tensor rows = swap_parts(args, peers, parts).transpose(0, 1).flatten(1);
          ScaledProduct{.left = rows, .right = args.x2(), .bias = args.bias(), .out = outputs[0]}
              .run();
          if (outputs[1].defined()) outputs[1].copy_(rows);
        },
});

const DefineInGroup<ReshardingArgs> matmul_all_to_all({
    .schema = R"(npu_matmul_all_to_all(Tensor x1, Tensor x2, str hcom, int world_size,
        Tensor? bias=None, int[]? all2all_axes=None, str? comm_mode=None) -> Tensor)",
    .dtypes = kAnyNarrowFloat,
    .shapes = [](const ReshardingArgs& args) -> Results {
      const std::int64_t ranks = args.world_size.among({2, 4, 8, 16});
      check_resharding(args, 1, {-1, -2});
      const Operand right = args.x2();
      right.expect(right.sym_size(1) % ranks == 0, "have columns that world_size divides");
      return {
          Shaped{{args.x1().sym_size(0) * ranks, right.sym_size(1) / ranks}, right.scalar_type()}};
    },
    .kernel =
        [](const ReshardingArgs& args, const Outputs& outputs, const Peers& peers) {
          const at::Tensor whole = outputs[0].new_empty({args.x1().size(0), args.x2().size(1)});
          ScaledProduct{.left = args.x1(), .right = args.x2(), .bias = args.bias(), .out = whole}
              .run();
          const at::Tensor parts = whole.unflatten(1, {args.world_size(), outputs[0].size(1)});
          outputs[0].copy_(swap_parts(args, peers, parts.transpose(0, 1)).flatten(0, 1));
        },
});

}  // namespace
}  // namespace softnpu
