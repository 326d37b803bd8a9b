// A matrix product and a collective in one operator, which the chip overlaps.

#include "distributed/process_group.h"
#include "ops/framework/define.h"

namespace softnpu {
namespace {

// Through PyTorch's functional collectives, which fake tensors can follow.
at::Tensor collective(const Arguments& arguments, const std::string& name, Stack stack) {
  const auto call = [&](const std::string& operation) {
    c10::Dispatcher::singleton()
        .findSchemaOrThrow(("_c10d_functional::" + operation).c_str(), "")
        .callBoxed(stack);
  };
  stack.emplace_back(ProcessGroupHccl::group_called(arguments.text("hcom")));
  call(name);
  call("wait_tensor");
  return stack.at(0).toTensor();
}

at::Tensor plain_product(const Arguments& arguments, const at::Tensor& rows) {
  const Operand right = arguments.tensor("x2").expect_dtype(
      arguments.tensor("x1").expect_dtype(kFloats).documented_for(kNarrowFloats).scalar_type());
  const Operand bias = arguments.tensor("bias").expect_dtype(right.scalar_type());
  return bias ? bias.addmm(rows, right) : rows.mm(right);
}

at::Tensor quantized_product(const Arguments& arguments, const at::Tensor& rows,
                             const at::Tensor& scale, const at::Tensor& row_scale,
                             at::ScalarType dtype) {
  return arguments
      .call("npu::npu_quant_matmul",
            {{"x1", rows},
             {"scale", scale.flatten()},
             {"pertoken_scale",
              row_scale.defined() ? c10::IValue(row_scale.flatten()) : c10::IValue()},
             {"output_dtype", dtype}})[0]
      .toTensor();
}

Operand checked_rows(const Arguments& arguments, std::int64_t highest_rank) {
  Operand left = arguments.tensor("x1").expect_rank(2, highest_rank);
  const Operand right = arguments.tensor("x2").expect_shape({left.sym_size(-1), kAny});
  arguments.tensor("bias").expect_shape({right.sym_size(1)});
  if (arguments.takes("reduce_op")) arguments.text_among("reduce_op", {"sum"});
  if (arguments.takes("world_size")) arguments.integer_among("world_size", {2, 4, 8, 16, 32});
  return left;
}

at::Tensor scaled_product(const Arguments& arguments, const at::Tensor& rows,
                          const at::Tensor& row_scale) {
  const Operand scale = arguments.tensor("x2_scale");
  if (row_scale.defined()) scale.expect_given("with x1_scale");
  if (!scale) return plain_product(arguments, rows);
  arguments.require(arguments.text("comm_mode") != "ai_cpu",
                    "When comm_mode is ai_cpu, quantization not supported");
  return quantized_product(arguments, rows, scale, row_scale,
                           scale.scalar_type() == at::kLong
                               ? at::kHalf
                               : arguments.dtype("output_dtype").value_or(at::kBFloat16));
}

at::Tensor own_share(const Arguments& arguments, const at::Tensor& rows) {
  const bool all_int8 = !rows.is_floating_point();
  const bool weight_int8 = !all_int8 && !arguments.tensor("x2").is_floating_point();
  for (const char* name : {"dequant_scale", "pertoken_scale"})
    arguments.require(all_int8 || !arguments.has(name), name, " needs an int8 x1");
  for (const char* name : {"antiquant_scale", "antiquant_offset"})
    arguments.require(weight_int8 || !arguments.has(name), name, " needs x2 alone to be int8");
  if (all_int8) {
    const Operand scale = arguments.tensor("dequant_scale").expect_given("with an int8 x1");
    return quantized_product(arguments, rows, scale, arguments.tensor("pertoken_scale"),
                             scale.scalar_type() == at::kBFloat16 ? at::kBFloat16 : at::kHalf);
  }
  if (!weight_int8) return plain_product(arguments, rows);
  arguments.tensor("antiquant_scale").expect_given("with an int8 x2");
  return arguments
      .call("npu::npu_weight_quant_batchmatmul", {{"x", rows}, {"weight", arguments["x2"]}})[0]
      .toTensor();
}

// Each rank adds its own bias and x3. comm_mode picks the chip's engine for the transfer.
const Define all_reduce({
    .schema = R"(npu_mm_all_reduce_base(Tensor x1, Tensor x2, str hcom, *, str reduce_op='sum',
        Tensor? bias=None, Tensor? antiquant_scale=None, Tensor? antiquant_offset=None,
        Tensor? x3=None, Tensor? dequant_scale=None, Tensor? pertoken_scale=None,
        Tensor? comm_quant_scale_1=None, Tensor? comm_quant_scale_2=None,
        int antiquant_group_size=0, int comm_turn=0, int[]? group_sizes=None, int? y_dtype=None,
        int? x1_dtype=None, int? x2_dtype=None, int? dequant_scale_dtype=None,
        int? pertoken_scale_dtype=None, int comm_quant_mode=0, str? comm_mode=None) -> Tensor)",
    .dtypes = "float16, bfloat16, int8",
    .composite = [](const Arguments& arguments) -> Stack {
      const Operand left = checked_rows(arguments, 3);
      at::Tensor share =
          own_share(arguments, left.flatten(0, -2)).unflatten_symint(0, leading_sizes(left));
      if (const Operand addend = arguments.tensor("x3").expect_like(share)) share = share + addend;
      return {collective(arguments, "all_reduce", {share, "sum"})};
    },
    .unsupported = {"comm_quant_scale_1", "comm_quant_scale_2", "comm_turn", "group_sizes",
                    "y_dtype", "x1_dtype", "x2_dtype", "dequant_scale_dtype",
                    "pertoken_scale_dtype", "comm_quant_mode"},
});

const Define reduce_scatter({
    .schema = R"(npu_mm_reduce_scatter_base(Tensor input, Tensor x2, str hcom, int world_size, *,
        str reduce_op='sum', Tensor? bias=None, Tensor? x1_scale=None, Tensor? x2_scale=None,
        int comm_turn=0, ScalarType? output_dtype=None, str? comm_mode=None) -> Tensor)",
    .dtypes = "float16, bfloat16, int8",
    .composite = [](const Arguments& arguments) -> Stack {
      const Operand left = checked_rows(arguments, 2);
      const std::int64_t ranks = arguments.integer("world_size");
      left.expect(left.sym_size(0) % ranks == 0, "have rows that world_size divides");
      return {collective(
          arguments, "reduce_scatter_tensor",
          {scaled_product(arguments, left, arguments.tensor("x1_scale")), "sum", ranks})};
    },
    .renamed = {{"x1", "input"}},
    .unsupported = {"comm_turn"},
});

const Define all_gather({
    .schema = R"(npu_all_gather_base_mm(Tensor input, Tensor x2, str hcom, int world_size, *,
        Tensor? bias=None, Tensor? x1_scale=None, Tensor? x2_scale=None, int gather_index=0,
        bool gather_output=True, int comm_turn=0, ScalarType? output_dtype=None,
        str? comm_mode=None) -> (Tensor, Tensor))",
    .dtypes = "float16, bfloat16, int8",
    .composite = [](const Arguments& arguments) -> Stack {
      const auto gathered = [&](const at::Tensor& own) {
        if (!own.defined()) return own;
        return collective(arguments, "all_gather_into_tensor",
                          {own.contiguous(), arguments.integer("world_size")});
      };
      const at::Tensor rows = gathered(checked_rows(arguments, 2));
      return {scaled_product(arguments, rows, gathered(arguments.tensor("x1_scale"))),
              arguments.flag("gather_output") ? rows : rows.new_empty({0})};
    },
    .renamed = {{"x1", "input"}},
    .unsupported = {"gather_index", "comm_turn"},
});

}  // namespace
}  // namespace softnpu
