// A matrix product and a collective in one operator, which the chip overlaps.

#include "distributed/process_group.h"
#include "ops/framework/define.h"
#include "ops/vendor/quant/product.h"

namespace softnpu {
namespace {

struct ProductArgs : Arguments {
  TensorArg x1{this, "x1"};
  TensorArg x2{this, "x2"};
  StringArg hcom{this, "hcom"};
  OptionalTensorArg bias{this, "bias"};
  OptionalStringArg comm_mode{this, "comm_mode"};
};

struct AllReduceArgs : ProductArgs {
  StringArg reduce_op{this, "reduce_op"};
  OptionalTensorArg antiquant_scale{this, "antiquant_scale"};
  OptionalTensorArg antiquant_offset{this, "antiquant_offset"};
  OptionalTensorArg x3{this, "x3"};
  OptionalTensorArg dequant_scale{this, "dequant_scale"};
  OptionalTensorArg pertoken_scale{this, "pertoken_scale"};
  IntArg antiquant_group_size{this, "antiquant_group_size"};
};

struct ShardedArgs : ProductArgs {
  IntArg world_size{this, "world_size"};
  OptionalTensorArg x1_scale{this, "x1_scale"};
  OptionalTensorArg x2_scale{this, "x2_scale"};
  DtypeArg output_dtype{this, "output_dtype"};
};

struct ReduceScatterArgs : ShardedArgs {
  StringArg reduce_op{this, "reduce_op"};
};

struct AllGatherArgs : ShardedArgs {
  BoolArg gather_output{this, "gather_output"};
};

// Calls one of PyTorch's functional collectives, which also work on fake tensors.
at::Tensor collective(const ProductArgs& args, const std::string& name, Stack stack) {
  const auto call = [&](const std::string& operation) {
    c10::Dispatcher::singleton()
        .findSchemaOrThrow(("_c10d_functional::" + operation).c_str(), "")
        .callBoxed(stack);
  };
  stack.emplace_back(ProcessGroupHccl::group_called(args.hcom()));
  call(name);
  call("wait_tensor");
  return stack.at(0).toTensor();
}

at::Tensor plain_product(const ProductArgs& args, const at::Tensor& rows) {
  const Operand right = args.x2().expect_dtype(args.x1().expect_dtype(kFloats).scalar_type());
  const Operand bias = args.bias().expect_dtype(right.scalar_type());
  return bias ? bias.addmm(rows, right) : rows.mm(right);
}

// npu_quant_matmul checks these again, but under the names of its own parameters.
void check_scales(const ProductArgs& args, const Operand& scale, const Operand& row_scale) {
  const Operand left = args.x1().expect_dtype({at::kChar, at::kInt});
  const Operand right = args.x2().expect_dtype({at::kChar, at::kInt});
  scale.expect_dtype({at::kFloat, at::kBFloat16, at::kLong, at::kUInt64});
  if (scale.sym_numel() != 1) scale.expect_numel(unpacked_width(right));
  row_scale.expect_dtype(at::kFloat);
  if (row_scale && row_scale.sym_numel() != 1)
    row_scale.expect_numel(c10::multiply_integers(leading_sizes(left)));
}

at::Tensor quantized_product(const ProductArgs& args, const at::Tensor& rows,
                             const at::Tensor& scale, const at::Tensor& row_scale,
                             at::ScalarType dtype) {
  return args
      .forward_to("npu::npu_quant_matmul",
                  {{"x1", rows},
                   {"scale", scale.flatten()},
                   {"pertoken_scale",
                    row_scale.defined() ? c10::IValue(row_scale.flatten()) : c10::IValue()},
                   {"output_dtype", dtype}})[0]
      .toTensor();
}

Operand checked_rows(const ProductArgs& args, std::int64_t highest_rank) {
  Operand left = args.x1().expect_rank(2, highest_rank);
  const Operand right = args.x2().expect_shape({left.sym_size(-1), kAny});
  args.bias().expect_shape({right.sym_size(1)});
  // comm_mode picks the chip's engine for the transfer.
  args.comm_mode.among({"aiv", "ai_cpu", "ccu", ""});
  return left;
}

std::int64_t ranks_of(const ShardedArgs& args) {
  return args.world_size.among({2, 4, 8, 16, 32});
}

at::Tensor scaled_product(const ShardedArgs& args, const at::Tensor& rows,
                          const at::Tensor& row_scale) {
  const Operand scale = args.x2_scale();
  if (row_scale.defined()) scale.expect_given("with x1_scale");
  if (!scale) return plain_product(args, rows);
  args.require(args.comm_mode.value_or("") != "ai_cpu",
               "When comm_mode is ai_cpu, quantization not supported");
  check_scales(args, scale, args.x1_scale());
  return quantized_product(
      args, rows, scale, row_scale,
      scale.scalar_type() == at::kLong ? at::kHalf : args.output_dtype().value_or(at::kBFloat16));
}

at::Tensor own_share(const AllReduceArgs& args, const at::Tensor& rows) {
  const bool all_int8 = !rows.is_floating_point();
  const bool weight_int8 = !all_int8 && !args.x2().is_floating_point();
  for (const Operand& scale : {args.dequant_scale(), args.pertoken_scale()})
    args.require(all_int8 || !scale, scale.argument_name(), " needs an int8 x1");
  for (const Operand& factors : {args.antiquant_scale(), args.antiquant_offset()})
    args.require(weight_int8 || !factors, factors.argument_name(), " needs x2 alone to be int8");
  args.require(weight_int8 || args.antiquant_group_size() == 0,
               "antiquant_group_size needs x2 alone to be int8");
  if (all_int8) {
    const Operand scale = args.dequant_scale().expect_given("with an int8 x1");
    check_scales(args, scale, args.pertoken_scale());
    return quantized_product(args, rows, scale, args.pertoken_scale(),
                             scale.scalar_type() == at::kBFloat16 ? at::kBFloat16 : at::kHalf);
  }
  if (!weight_int8) return plain_product(args, rows);
  args.x2().expect_dtype({at::kChar, at::kInt});
  args.antiquant_scale().expect_given("with an int8 x2");
  return args
      .forward_to("npu::npu_weight_quant_batchmatmul",
                  {{"x", rows}, {"weight", args.x2.boxed()}})[0]
      .toTensor();
}

// Each rank adds its own bias and x3.
const Define<AllReduceArgs> all_reduce({
    .schema = R"(npu_mm_all_reduce_base(Tensor x1, Tensor x2, str hcom, *, str reduce_op='sum',
        Tensor? bias=None, Tensor? antiquant_scale=None, Tensor? antiquant_offset=None,
        Tensor? x3=None, Tensor? dequant_scale=None, Tensor? pertoken_scale=None,
        Tensor? comm_quant_scale_1=None, Tensor? comm_quant_scale_2=None,
        int antiquant_group_size=0, int comm_turn=0, int[]? group_sizes=None, int? y_dtype=None,
        int? x1_dtype=None, int? x2_dtype=None, int? dequant_scale_dtype=None,
        int? pertoken_scale_dtype=None, int comm_quant_mode=0, str? comm_mode=None) -> Tensor)",
    .dtypes = "float16, bfloat16, int8",
    .composite = [](const AllReduceArgs& args) -> Stack {
      args.reduce_op.among({"sum"});
      const Operand left = checked_rows(args, 3);
      at::Tensor share =
          own_share(args, left.flatten(0, -2)).unflatten_symint(0, leading_sizes(left));
      if (const Operand addend = args.x3().expect_like(share)) share = share + addend;
      return {collective(args, "all_reduce", {share, "sum"})};
    },
    .unsupported = {"comm_quant_scale_1", "comm_quant_scale_2", "comm_turn", "group_sizes",
                    "y_dtype", "x1_dtype", "x2_dtype", "dequant_scale_dtype",
                    "pertoken_scale_dtype", "comm_quant_mode"},
});

const Define<ReduceScatterArgs> reduce_scatter({
    .schema = R"(npu_mm_reduce_scatter_base(Tensor input, Tensor x2, str hcom, int world_size, *,
        str reduce_op='sum', Tensor? bias=None, Tensor? x1_scale=None, Tensor? x2_scale=None,
        int comm_turn=0, ScalarType? output_dtype=None, str? comm_mode=None) -> Tensor)",
    .dtypes = "float16, bfloat16, int8",
    .composite = [](const ReduceScatterArgs& args) -> Stack {
      args.reduce_op.among({"sum"});
      const Operand left = checked_rows(args, 2);
      const std::int64_t ranks = ranks_of(args);
      left.expect(left.sym_size(0) % ranks == 0, "have rows that world_size divides");
      return {collective(args, "reduce_scatter_tensor",
                         {scaled_product(args, left, args.x1_scale()), "sum", ranks})};
    },
    .renamed = {{"x1", "input"}},
    .unsupported = {"comm_turn"},
});

const Define<AllGatherArgs> all_gather({
    .schema = R"(npu_all_gather_base_mm(Tensor input, Tensor x2, str hcom, int world_size, *,
        Tensor? bias=None, Tensor? x1_scale=None, Tensor? x2_scale=None, int gather_index=0,
        bool gather_output=True, int comm_turn=0, ScalarType? output_dtype=None,
        str? comm_mode=None) -> (Tensor, Tensor))",
    .dtypes = "float16, bfloat16, int8",
    .composite = [](const AllGatherArgs& args) -> Stack {
      const auto gathered = [&](const at::Tensor& own) {
        if (!own.defined()) return own;
        return collective(args, "all_gather_into_tensor", {own.contiguous(), ranks_of(args)});
      };
      const Operand left = checked_rows(args, 2);
      args.x1_scale().expect_numel(left.sym_size(0));
      const at::Tensor rows = gathered(left);
      return {scaled_product(args, rows, gathered(args.x1_scale())),
              args.gather_output() ? rows : rows.new_empty({0})};
    },
    .renamed = {{"x1", "input"}},
    .unsupported = {"gather_index", "comm_turn"},
});

}  // namespace
}  // namespace softnpu
