// The first half of vllm-ascend's quantised experts. Unlike the vendor's operators, these can limit
// both halves of SwiGLU, where 0 is no limit, and can take a tensor for each expert.

#include <ATen/ops/empty.h>
#include <ATen/ops/silu.h>

#include <limits>

#include "ops/framework/define.h"
#include "ops/vendor/groups.h"
#include "ops/vendor/quant/numbers.h"
#include "ops/vendor/quant/product.h"

namespace softnpu {
namespace {

struct DequantArgs : Arguments {
  TensorArg x{this, "x"};
  OptionalTensorArg weight_scale{this, "weight_scale"};
  OptionalTensorArg activation_scale{this, "activation_scale"};
  OptionalTensorArg bias{this, "bias"};
  OptionalTensorArg quant_scale{this, "quant_scale"};
  OptionalTensorArg quant_offset{this, "quant_offset"};
  OptionalTensorArg group_index{this, "group_index"};
  BoolArg activate_left{this, "activate_left"};
  IntArg quant_mode{this, "quant_mode"};
  IntArg swiglu_mode{this, "swiglu_mode"};
  FloatArg clamp_limit{this, "clamp_limit"};
  FloatArg glu_alpha{this, "glu_alpha"};
  FloatArg glu_bias{this, "glu_bias"};
};

// Its swiglu_mode 1 splits a row in halves, as the vendor's 2 does; the vendor's 1 interleaves.
const Define<DequantArgs> dequant_swiglu({
    .schema = R"(_C_ascend::npu_dequant_swiglu_quant(Tensor x, *, Tensor? weight_scale=None,
        Tensor? activation_scale=None, Tensor? bias=None, Tensor? quant_scale=None,
        Tensor? quant_offset=None, Tensor? group_index=None, bool activate_left=False,
        int quant_mode=0, int swiglu_mode=0, float clamp_limit=0.0, float glu_alpha=1.0,
        float glu_bias=0.0) -> (Tensor, Tensor))",
    .dtypes = "int32, float16, bfloat16 to int8",
    .composite =
        [](const DequantArgs& args) {
          const double limit =
              args.clamp_limit() > 0 ? args.clamp_limit() : std::numeric_limits<float>::max();
          return args.forward_to("npu::npu_dequant_swiglu_quant",
                                 {{"swiglu_mode", args.swiglu_mode.among({0, 1}) == 1 ? 2 : 0},
                                  {"clamp_limit", limit}});
        },
});

// Each list holds a tensor for each expert, or one tensor whose first axis is the experts.
struct ExpertsArgs : Arguments {
  TensorArg x{this, "x"};
  TensorArg x_scale{this, "x_scale"};
  TensorListArg weight{this, "weight"};
  TensorListArg weight_scale{this, "weight_scale"};
  TensorListArg assist{this, "assist"};
  IntegersArg group_list{this, "group_list"};
  OptionalIntArg group_list_type{this, "group_list_type"};
  OptionalIntArg dequant_mode{this, "dequant_mode"};
  FloatArg swiglu_limit{this, "swiglu_limit"};
};

// Checks that `list` has a tensor for each of the weight's, with one of these sets of sizes.
void expect_per_weight(const TensorListArg& list, std::size_t count, Dtypes dtypes,
                       const Sizes& sizes, const Sizes& other_sizes) {
  const std::vector<Operand> tensors = list();
  list.owner().require(tensors.size() == count, list.name(), " must hold ", count,
                       " tensors like weight, but holds ", tensors.size());
  for (const Operand& tensor : tensors) {
    tensor.expect_dtype(dtypes).expect_shape(tensor.dim() == std::ssize(sizes) ? sizes
                                                                               : other_sizes);
    tensor.expect(tensor.sym_numel() > 0, "not be empty");
  }
}

Results experts_shapes(const ExpertsArgs& args) {
  const Operand x = args.x().expect_dtype(at::kChar).expect_rank(2);
  const std::vector<Operand> weights = args.weight();
  args.require(!weights.empty(), "weight must not be empty");
  const Operand& first = weights[0].expect_dtype({at::kChar, at::kInt});
  first.expect_rank(2, weights.size() == 1 ? 3 : 2);
  for (const Operand& weight : weights) weight.expect_like(first);
  const c10::SymInt width = unpacked_width(first);
  first.expect(first.sym_size(-2) == x.sym_size(1) && width > 0 && width % 2 == 0, "have ",
               x.sym_size(1), " rows and an even width");

  const bool is_int4 = first.scalar_type() == at::kInt;
  Sizes by_column = leading_sizes(first, 2);
  by_column.push_back(width);
  Sizes by_group = with_size(by_column, -1, is_int4 ? kAny : 1);
  by_group.push_back(width);
  expect_per_weight(args.weight_scale, weights.size(),
                    {at::kFloat, at::kHalf, at::kBFloat16, at::kLong, at::kUInt64}, by_column,
                    by_group);
  if (args.assist.given()) {
    args.require(is_int4, args.assist.name(), " must be None unless weight is int4");
    expect_per_weight(args.assist, weights.size(), at::kFloat, by_column, by_column);
  }
  args.x_scale().expect_dtype(at::kFloat).expect_numel(x.sym_size(0));
  args.group_list.tensor().expect_dtype(at::kLong).expect_shape(
      {first.dim() == 3 ? first.sym_size(0) : c10::SymInt(std::ssize(weights))});
  args.group_list_type.among({0, 1});
  args.dequant_mode.among({0, 1});  // The scales' shape already says whether they are by group.
  return {Shaped{{x.sym_size(0), width / 2}, at::kChar}, Shaped{{x.sym_size(0)}, at::kFloat}};
}

at::Tensor limited_swiglu(const at::Tensor& products, double limit) {
  const std::vector<at::Tensor> halves = products.chunk(2, 1);
  if (limit > 0) {
    halves[0].clamp_max_(limit);
    halves[1].clamp_(-limit, limit);
  }
  return at::silu(halves[0]).mul_(halves[1]);
}

void run_experts(const ExpertsArgs& args, const Outputs& outputs) {
  for (const at::Tensor& output : outputs) output.zero_();
  const Operand x = args.x();
  const std::vector<Operand> weights = args.weight();
  const std::vector<Operand> scales = args.weight_scale();
  const std::vector<Operand> assists = args.assist();
  const bool is_stacked = weights[0].dim() == 3;
  const at::Tensor row_scales = args.x_scale().flatten();
  const double limit = args.swiglu_limit();
  const auto kind = static_cast<GroupList>(args.group_list_type.value_or(0));
  for (const Group& group :
       groups_in(args.group_list, kind, args.group_list.tensor().size(0), x.size(0))) {
    const auto own_rows = [&](const at::Tensor& all) {
      return all.narrow(0, group.start, group.rows);
    };
    const auto own = [&](const std::vector<Operand>& list) {
      return is_stacked ? list[0][group.number] : at::Tensor(list[group.number]);
    };
    ScaledProduct product{.left = own_rows(x),
                          .right = own(weights),
                          .scale = own(scales),
                          .offset = assists.empty() ? at::Tensor() : own(assists),
                          .row_scale = own_rows(row_scales),
                          .out = at::empty({group.rows, 2 * outputs[0].size(1)}, at::kFloat)};
    if (!args.packed().empty()) {
      product.packed = is_stacked ? args.packed()[0].in(weights[0], group.number)
                                  : args.packed()[group.number].in(product.right);
    }
    product.run();
    quantize_rows(own_rows(outputs[0]), own_rows(outputs[1]), limited_swiglu(product.out, limit));
  }
}

// `type` is that of the arguments that belong to the experts.
Definition<ExpertsArgs> grouped_swiglu(std::string_view suffix, std::string_view type) {
  return {
      .schema = concat("_C_ascend::grouped_matmul_swiglu_quant", suffix, "(Tensor x, ", type,
                       " weight, ", type, " weight_scale, Tensor x_scale, Tensor group_list, *, ",
                       type, "? bias=None, float swiglu_limit=0.0) -> (Tensor, Tensor, Tensor)"),
      .dtypes = "int8, int4",
      .shapes =
          [](const ExpertsArgs& args) {
            Results results = experts_shapes(args);
            results.emplace_back(Shaped{{}, at::kFloat});  // An offset, which is always 0.
            return results;
          },
      .kernel = run_experts,
      .renamed = {{"assist", "bias"}},
      .packed_weight = "weight"};
}

const Define grouped_swiglu_plain(grouped_swiglu("", "Tensor"));
const Define grouped_swiglu_nz(grouped_swiglu("_weight_nz", "Tensor"));
const Define grouped_swiglu_nz_list(grouped_swiglu("_weight_nz_tensor_list", "Tensor[]"));

const Define<ExpertsArgs> grouped_swiglu_v2({
    .schema = R"(_C_ascend::grouped_matmul_swiglu_quant_v2(Tensor x, Tensor[] weight,
        Tensor[] weight_scale, Tensor x_scale, Tensor group_list, *,
        Tensor[]? weight_assist_matrix=None, int dequant_mode=0, int group_list_type=0,
        float swiglu_limit=0.0) -> (Tensor, Tensor))",
    .dtypes = "int8, int4",
    .shapes = experts_shapes,
    .kernel = run_experts,
    .renamed = {{"assist", "weight_assist_matrix"}},
    .packed_weight = "weight",
});

}  // namespace
}  // namespace softnpu
