// The operators that vllm-ascend's norms and embeddings call.

#include <ATen/TensorOperators.h>
#include <ATen/ops/where.h>

#include "ops/framework/define.h"
#include "ops/vendor/atb/quantize.h"
#include "ops/vendor/norm.h"
#include "ops/vendor/quant/numbers.h"

namespace softnpu {
namespace {

struct BiasedNormArgs : Arguments {
  TensorArg x1{this, "x1"};
  TensorArg x2{this, "x2"};
  TensorArg gamma{this, "gamma"};
  OptionalTensorArg beta{this, "beta"};
  FloatArg epsilon{this, "epsilon"};
};

const Define<BiasedNormArgs> add_rms_norm_bias({
    .schema = R"(_C_ascend::npu_add_rms_norm_bias(Tensor x1, Tensor x2, Tensor gamma,
        Tensor? beta=None, float epsilon=1e-06) -> (Tensor, Tensor, Tensor))",
    .dtypes = kAnyFloat,
    .shapes = [](const BiasedNormArgs& args) -> Results {
      const Operand x1 = args.x1();
      args.x2().expect_like(x1);
      args.beta().expect_like(args.gamma());
      return {like(x1), Shaped{rstd_sizes(x1, args.gamma()), at::kFloat}, like(x1)};
    },
    .kernel =
        [](const BiasedNormArgs& args, const Outputs& outputs) {
          RmsNorm{.input = args.x1(),
                  .addend = args.x2(),
                  .gamma = args.gamma(),
                  .epsilon = args.epsilon(),
                  .out = outputs[0],
                  .rstd = outputs[1],
                  .sum = outputs[2]}
              .run();
          // Computed anew, so that the result still rounds once.
          if (args.beta.given())
            outputs[0].copy_(outputs[2] * outputs[1] * args.gamma.wide() + args.beta.wide());
        },
});

struct NormArgs : Arguments {
  TensorArg x{this, "x"};
  TensorArg gamma{this, "gamma"};
  FloatArg epsilon{this, "epsilon"};
};

const Define<NormArgs> gemma_rms_norm({
    .schema = R"(_C_ascend::npu_gemma_rms_norm(Tensor x, Tensor gamma, float epsilon=1e-06)
        -> (Tensor, Tensor))",
    .dtypes = kAnyFloat,
    .composite =
        [](const NormArgs& args) {
          rstd_sizes(args.x(), args.gamma());  // So that an error has this operator's names.
          return args.forward_to("npu::npu_gemma_rms_norm", {{"input", args.x.boxed()}});
        },
});

const Define<NormArgs> rms_norm_dynamic_quant({
    .schema = R"(_C_ascend::npu_rms_norm_dynamic_quant(Tensor x, Tensor gamma, float epsilon=1e-06)
        -> (Tensor, Tensor))",
    .dtypes = kAnyNarrowFloat,
    .shapes = [](const NormArgs& args) -> Results {
      const Operand x = args.x().expect_dtype(kNarrowFloats).expect_rank(2, 8);
      x.expect(x.sym_size(-1) > 0, "have channels");
      args.gamma().expect_dtype(kFloats).expect_shape({x.sym_size(-1)});
      return {like(x, at::kChar), Shaped{leading_sizes(x), at::kFloat}};
    },
    .kernel =
        [](const NormArgs& args, const Outputs& outputs) {
          quantize_rows(outputs[0], outputs[1],
                        atb::rms_normed(args.x(), args.gamma(), {}, args.epsilon()));
        },
});

struct VocabularyArgs : Arguments {
  TensorArg input{this, "input"};
  IntArg start{this, "org_vocab_start_index"};
  IntArg end{this, "org_vocab_end_index"};
  IntArg padding{this, "num_org_vocab_padding"};
  IntArg added_start{this, "added_vocab_start_index"};
  IntArg added_end{this, "added_vocab_end_index"};
};

// Each token's row in this rank's share of the vocabulary, and whether it is another rank's.
const Define<VocabularyArgs> masked_input({
    .schema = R"(_C_ascend::get_masked_input_and_mask(Tensor input, int org_vocab_start_index,
        int org_vocab_end_index, int num_org_vocab_padding, int added_vocab_start_index,
        int added_vocab_end_index) -> (Tensor, Tensor))",
    .dtypes = "int32, int64",
    .shapes = [](const VocabularyArgs& args) -> Results {
      const Operand input = args.input().expect_dtype(kIndices);
      return {like(input), like(input, at::kBool)};
    },
    .kernel =
        [](const VocabularyArgs& args, const Outputs& outputs) {
          const at::Tensor tokens = args.input().to(at::kLong);
          const at::Tensor is_original = tokens.ge(args.start()) & tokens.lt(args.end());
          const at::Tensor is_added = tokens.ge(args.added_start()) & tokens.lt(args.added_end());
          const at::Tensor added_rows =
              tokens - args.added_start() + args.end() - args.start() + args.padding();
          outputs[1].copy_((is_original | is_added).logical_not());
          outputs[0].copy_(
              at::where(is_added, added_rows, tokens - args.start()).masked_fill(outputs[1], 0));
        },
});

}  // namespace
}  // namespace softnpu
