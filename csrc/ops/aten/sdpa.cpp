// torch.nn.functional.scaled_dot_product_attention, on our attention kernel.

#include <ATen/ExpandUtils.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/_scaled_dot_product_attention_math.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>
#include <torch/library.h>

#include <cmath>

#include "backend/rules.h"
#include "ops/framework/define.h"
#include "ops/vendor/attention/axes.h"
#include "ops/vendor/attention/sequences.h"

namespace softnpu {
namespace {

struct AttentionArgs : Arguments {
  TensorArg query{this, "query"};
  TensorArg key{this, "key"};
  TensorArg value{this, "value"};
  OptionalTensorArg mask{this, "mask"};
  FloatArg dropout_p{this, "dropout_p"};
  BoolArg is_causal{this, "is_causal"};
  FloatArg scale{this, "scale"};
};

struct GradientArgs : AttentionArgs {
  TensorArg dy{this, "dy"};
  TensorArg out{this, "out"};
  TensorArg row_max{this, "row_max"};
  TensorArg row_sum{this, "row_sum"};
  TensorArg dropout_key{this, "dropout_key"};
  BoolArg of_mask{this, "of_mask"};
};

// The inputs are (batch, head, row, column). A boolean mask is true where a key is visible, and any
// other mask is added to the scores. `results` are the four of the forward.
kernels::Attention describe(const AttentionArgs& args, Sequences& sequences,
                            const Outputs& results) {
  const Operand query = args.query();
  const Operand key = args.key();
  const Operand value = args.value();
  const Operand mask = args.mask();
  for (std::int64_t batch = 0; batch < query.size(0); ++batch) {
    sequences.push_back({.query_length = query.size(2),
                         .key_length = key.size(2),
                         .last_offset = args.is_causal() ? 0 : kernels::kUnbounded,
                         .first_score = batch * query.size(1) * query.size(2) * key.size(2)});
  }
  kernels::Attention attention{
      .sequences = sequences.data(),
      .batches = query.size(0),
      .heads = query.size(1),
      .key_heads = key.size(1),
      .depth = query.size(3),
      .value_depth = value.size(3),
      .query = heads_of(query, "BNSD"),
      .key = {heads_of(key, "BNSD")},
      .value = {heads_of(value, "BNSD")},
      .scale = static_cast<float>(args.scale()),
      .mask_hides = false,
      .dropout = {.keep_probability = static_cast<float>(1 - args.dropout_p()),
                  .key = static_cast<std::uint64_t>(*results[3].const_data_ptr<std::int64_t>())},
      .out = heads_of(results[0], "BSND"),
      .row_max = heads_of(results[1], "BNS"),
      .row_sum = heads_of(results[2], "BNS")};
  if (mask)
    (mask.scalar_type() == at::kBool ? attention.mask : attention.bias) = heads_of(mask, "BNSD");
  return attention;
}

void check_operands(const AttentionArgs& args) {
  const Operand query = args.query();
  const Operand key = args.key();
  query.expect_dtype(kFloats).expect_rank(4);
  key.expect_dtype(query.scalar_type())
      .expect_shape({query.sym_size(0), kAny, kAny, query.sym_size(3)});
  key.expect(key.sym_size(1) > 0 && query.sym_size(1) % key.sym_size(1) == 0,
             "have heads that divide the query's");
  args.value()
      .expect_dtype(query.scalar_type())
      .expect_shape({key.sym_size(0), key.sym_size(1), key.sym_size(2), kAny});
  args.require(args.dropout_p() >= 0 && args.dropout_p() < 1, "dropout_p must be in [0, 1)");
  if (args.mask.given() && args.mask().scalar_type() != at::kBool)
    args.mask().expect_dtype(kFloats);
  args.mask().expect_rank(4).expect_broadcast_to(
      {query.sym_size(0), query.sym_size(1), query.sym_size(2), key.sym_size(2)});
}

// The results are the attention, the rows' maxima and sums, and dropout's key. The attention is
// (batch, row, head, column), since models transpose it to that order next.
Results attention_shapes(const AttentionArgs& args) {
  check_operands(args);
  const Operand query = args.query();
  const Axes out{query.sym_size(0), query.sym_size(1), query.sym_size(2), args.value().sym_size(3)};
  const Shaped statistic{out.in("BNS"), at::kFloat};
  return {Shaped{out.in("BSND"), query.scalar_type()}, statistic, statistic, Shaped{{}, at::kLong}};
}

const std::string kParameters =
    "(Tensor query, Tensor key, Tensor value, Tensor? mask, float dropout_p, bool is_causal, float "
    "scale";

Definition<AttentionArgs> attention_named(const std::string& name, bool is_random) {
  return {
      .schema = name + kParameters + ") -> (Tensor, Tensor, Tensor, Tensor)",
      .shapes = attention_shapes,
      .check =
          [](const AttentionArgs& args) {
            if (args.dropout_p() > 0) args.random_state();
          },
      .kernel =
          [](const AttentionArgs& args, const Outputs& outputs) {
            const std::uint64_t key = args.dropout_p() > 0 ? args.random_state().key() : 0;
            *outputs[3].data_ptr<std::int64_t>() = static_cast<std::int64_t>(key);
            Sequences sequences;
            kernels::attend(describe(args, sequences, outputs));
          },
      .backward = {.calls = "softnpu::attention_backward",
                   .passes = {{"dy", gradient_of(0)},
                              {"out", result(0)},
                              {"row_max", result(1)},
                              {"row_sum", result(2)},
                              {"dropout_key", result(3)},
                              {"of_mask", requires_grad("mask")}},
                   .gives = {"query", "key", "value", "mask"}},
      .is_random = is_random,
  };
}

// Only calls with dropout are marked as random, since the mark limits what torch.compile may merge
// and recompute.
const Define<AttentionArgs> attention(attention_named("softnpu::attention", /*is_random=*/false));
const Define<AttentionArgs> with_dropout(attention_named("softnpu::attention.dropout",
                                                         /*is_random=*/true));

Results gradient_shapes(const GradientArgs& args) {
  const Results results = attention_shapes(args);
  const std::pair<Operand, int> saved[] = {{args.dy(), 0},
                                           {args.out(), 0},
                                           {args.row_max(), 1},
                                           {args.row_sum(), 2},
                                           {args.dropout_key(), 3}};
  for (const auto& [tensor, index] : saved) {
    const auto& shaped = std::get<Shaped>(results[index]);
    tensor.expect_dtype(shaped.dtype).expect_shape(shaped.sizes);
  }
  return {like(args.query()), like(args.key()), like(args.value()),
          args.of_mask() ? like(args.mask().expect_given("with of_mask")) : unused(at::kFloat)};
}

void attend_backward(const GradientArgs& args, const Outputs& outputs) {
  Sequences sequences;
  const kernels::Attention forward =
      describe(args, sequences, {args.out(), args.row_max(), args.row_sum(), args.dropout_key()});
  const at::Tensor of_scores =
      args.of_mask()
          ? at::zeros({forward.batches, forward.heads, outputs[0].size(2), outputs[1].size(2)},
                      at::kFloat)
          : at::Tensor();
  kernels::attend_backward(forward, {.out = heads_of(args.dy(), "BSND"),
                                     .query = heads_of(outputs[0], "BNSD"),
                                     .key = heads_of(outputs[1], "BNSD"),
                                     .value = heads_of(outputs[2], "BNSD"),
                                     .scores = heads_of(of_scores, "BNSD")});
  if (of_scores.defined()) outputs[3].copy_(of_scores.sum_to_size(outputs[3].sizes()));
}

const Define<GradientArgs> attention_backward({
    .schema = "softnpu::attention_backward" + kParameters +
              ", Tensor dy, Tensor out, Tensor row_max, Tensor row_sum, Tensor dropout_key, "
              "bool of_mask) -> (Tensor, Tensor, Tensor, Tensor)",
    .shapes = gradient_shapes,
    .kernel = attend_backward,
});

// Source: Ascend/op-plugin, op_plugin/ops/opapi/ScaledDotProductAttentionKernelNpuOpApi.cpp.
void check_call(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                const at::Tensor& mask, bool is_causal) {
  TORCH_CHECK(query.dtype() == key.dtype() && query.dtype() == value.dtype(),
              "Expected query, key, and value to have the same dtype, but got ", query.dtype(),
              ", ", key.dtype(), " and ", value.dtype(), ".");
  TORCH_CHECK(query.dim() >= 2 && key.dim() >= 2 && value.dim() >= 2,
              "Expected query, key, and value to all be at least 2 dimensional, but got ",
              query.dim(), ", ", key.dim(), " and ", value.dim(), " dimensions.");
  if (!mask.defined()) return;
  TORCH_CHECK(!is_causal, "The attn_mask should be none when is_causal is true.",
              error_suffix(ErrorCode::kOperatorBadParameter));
  if (mask.scalar_type() == at::kBool || mask.dtype() == query.dtype()) return;
  TORCH_CHECK(c10::isFloatingType(mask.scalar_type()) && mask.scalar_type() != at::kDouble,
              "Expected attn_mask dtype to be bool or to match query dtype, but got ", mask.dtype(),
              " and ", query.dtype(), ".");
  report_broken("sdpa-mask-dtype", "aten::scaled_dot_product_attention", mask.dtype(),
                query.dtype());
}

// Any other call goes to PyTorch's own formula, which also reports mismatched shapes.
bool suits_the_kernel(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                      const at::Tensor& mask, double dropout_p, bool enable_gqa) {
  const auto is_plain = [&](const at::Tensor& tensor) {
    return !tensor.defined() ||
           (tensor.dim() <= query.dim() && tensor.sym_numel() > 0 && !tensor._fw_grad(0).defined());
  };
  const bool transformed =
      c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerBackMode);
  const bool only_math = !at::globalContext().userEnabledFlashSDP() &&
                         !at::globalContext().userEnabledMemEfficientSDP();
  if (transformed || only_math || dropout_p < 0 || dropout_p >= 1 || key.dim() != query.dim() ||
      value.dim() != query.dim() ||
      std::find(kFloats.begin(), kFloats.end(), query.scalar_type()) == kFloats.end() ||
      !is_plain(query) || !is_plain(key) || !is_plain(value) || !is_plain(mask)) {
    return false;
  }
  const std::size_t batch_axes = std::max<std::int64_t>(query.dim() - 3, 0);
  const bool heads_fit = query.dim() == 2 || key.sym_size(-3) == query.sym_size(-3) ||
                         key.sym_size(-3) == 1 ||
                         (enable_gqa && query.sym_size(-3) % key.sym_size(-3) == 0);
  Sizes scores(query.sym_sizes());
  scores.back() = key.sym_size(-2);
  return heads_fit && key.sym_size(-1) == query.sym_size(-1) &&
         key.sym_sizes().slice(0, key.dim() - 1) == value.sym_sizes().slice(0, key.dim() - 1) &&
         at::is_expandable_to(key.sym_sizes().slice(0, batch_axes),
                              query.sym_sizes().slice(0, batch_axes)) &&
         (!mask.defined() || at::is_expandable_to(mask.sym_sizes(), scores));
}

// Broadcasts the tensor over the query's batch axes, and merges those into one. A mask may keep a
// batch axis of size 1.
at::Tensor with_four_axes(at::Tensor tensor, const at::Tensor& query, bool may_broadcast) {
  while (tensor.dim() < std::max<std::int64_t>(query.dim(), 4)) tensor = tensor.unsqueeze(0);
  if (query.dim() < 4 ||
      (query.dim() == 4 && (may_broadcast || tensor.sym_size(0) == query.sym_size(0))))
    return tensor;
  Sizes sizes(tensor.sym_sizes());
  std::copy_n(query.sym_sizes().begin(), query.dim() - 3, sizes.begin());
  return tensor.expand_symint(sizes).flatten(0, -4);
}

at::Tensor scaled_dot_product_attention(const at::Tensor& query, const at::Tensor& key,
                                        const at::Tensor& value,
                                        const std::optional<at::Tensor>& attn_mask,
                                        double dropout_p, bool is_causal,
                                        std::optional<double> scale, bool enable_gqa) {
  at::Tensor mask = attn_mask.value_or(at::Tensor());
  check_call(query, key, value, mask, is_causal);
  if (!suits_the_kernel(query, key, value, mask, dropout_p, enable_gqa)) {
    if (mask.defined() && mask.scalar_type() == at::kBool) {
      mask = at::where(mask, 0.0, -std::numeric_limits<double>::infinity()).to(query.scalar_type());
    }
    return std::get<0>(at::_scaled_dot_product_attention_math(
        query, key, value, mask.defined() ? std::optional(mask) : std::nullopt, dropout_p,
        is_causal, std::nullopt, scale, enable_gqa));
  }
  static const auto plain = operator_named("softnpu::attention");
  static const auto random = operator_named("softnpu::attention.dropout");
  Stack stack{with_four_axes(query, query, false),
              with_four_axes(key, query, false),
              with_four_axes(value, query, false),
              mask.defined() ? c10::IValue(with_four_axes(mask, query, /*may_broadcast=*/true))
                             : c10::IValue(),
              dropout_p,
              is_causal,
              scale ? *scale : 1 / std::sqrt(query.sym_size(-1).guard_int(__FILE__, __LINE__))};
  if (dropout_p > 0) stack.emplace_back(next_call_number());
  (dropout_p > 0 ? random : plain).callBoxed(stack);
  at::Tensor out = stack[0].toTensor().transpose(1, 2);
  if (query.dim() == 4) return out;
  Sizes sizes(query.sym_sizes());
  sizes.back() = value.sym_size(-1);
  return out.reshape_symint(sizes);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("scaled_dot_product_attention", &scaled_dot_product_attention);
}

// It is made of differentiable operators, so it needs no formula of its own.
TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  library.impl("scaled_dot_product_attention", &scaled_dot_product_attention);
}

}  // namespace softnpu
