// The steps before and after vllm-ascend's multi-head latent attention.

#include <ATen/ops/bmm.h>

#include "ops/vendor/atb/mla_preprocess.h"
#include "ops/vendor/attention/paged_cache.h"

namespace softnpu {
namespace {

// No caller passes one. This is DeepSeek's, which vllm-ascend's unfused path uses.
constexpr double kPrologEpsilon = 1e-6;
constexpr std::int64_t kCacheRun = 16;

struct PrologArgs : atb::PreprocessArgs {
  BoolArg enable_inner_out{this, "enable_inner_out"};
  TensorArg inner_out{this, "inner_out"};

  // A cache whose memory is in runs may have that shape, or the plain one that vLLM gives it.
  bool shows_runs(const at::Tensor& cache) const {
    return in_runs() && cache.dim() == 4 && cache.sym_size(2) != 1;
  }
};

void expect_cache(const PrologArgs& args, const Operand& cache, const c10::SymInt& width) {
  cache.expect_dtype(args.input().scalar_type());
  cache.expect(!args.in_runs() || width % kCacheRun == 0, "hold whole runs of ", kCacheRun,
               " channels");
  if (args.shows_runs(cache)) {
    cache.expect_shape({kAny, width / kCacheRun, kAny, kCacheRun});
  } else {
    cache.expect_shape(cache.dim() == 3 ? Sizes{kAny, kAny, width} : Sizes{kAny, kAny, 1, width});
    cache.expect(!args.in_runs() || cache.is_contiguous(), "be contiguous");
  }
}

Results prolog_shapes(const PrologArgs& args) {
  const std::string_view cache_mode = args.cache_mode.value_or("");
  args.not_implemented_if(cache_mode == "kvcache" || cache_mode == "int8_nzcache",
                          "cache_mode=", cache_mode);
  args.not_implemented_if(args.quant_mode.value_or("") == "no_quant", "quant_mode=no_quant");
  for (const Operand& descale : {args.descale0(), args.descale1()})
    descale.expect_given("with int8 weights");
  atb::expect_preprocess_inputs(args);

  const at::ScalarType dtype = args.input().scalar_type();
  const c10::SymInt tokens = args.input().sym_size(0);
  const c10::SymInt heads = args.wuk().sym_size(0);
  const c10::SymInt latent = args.gamma2().sym_size(0);
  const c10::SymInt rope = args.cos().sym_size(-1);
  expect_cache(args, args.kv_cache_out0(), latent);
  expect_cache(args, args.kv_cache_out1(), rope);
  args.kv_cache().expect_like(args.kv_cache_out0());
  args.kv_cache_rope().expect_like(args.kv_cache_out1());
  args.q_out0().expect_dtype(dtype).expect_shape({tokens, heads, latent});
  args.q_out1().expect_dtype(dtype).expect_shape({tokens, heads, rope});
  if (args.enable_inner_out())
    args.inner_out().expect_dtype(dtype).expect_shape({tokens, args.gamma1().sym_size(0)});
  return {};
}

void run_prolog(const PrologArgs& args, const Outputs& /*outputs*/) {
  const Integers slots = args.slotmapping.integers();
  const auto write = [&](const at::Tensor& cache, const at::Tensor& rows) {
    const PagedCache pages =
        args.shows_runs(cache)
            ? PagedCache(cache, /*in_runs=*/true)
            : PagedCache::of_rows(cache.dim() == 3 ? cache.unsqueeze(2) : cache, args.in_runs());
    PagedCache::expect_slots(slots, args.slotmapping.name(), pages.slots());
    pages.write(rows.to(cache.scalar_type()), slots);
  };
  const atb::Preprocessed found = atb::preprocessed(args, kPrologEpsilon);
  write(args.kv_cache_out0(), found.latent);
  write(args.kv_cache_out1(), found.key_rope);
  args.q_out0().copy_(found.query);
  args.q_out1().copy_(found.query_rope);
  if (args.enable_inner_out()) args.inner_out().copy_(found.compressed_query);
}

// Unlike ATB's operator, it has no norm of its input, and it can also give the compressed query.
const Define<PrologArgs> mla_prolog({
    .schema = R"(_C_ascend::mla_preprocess(Tensor input, Tensor wdqkv, Tensor? descale0,
        Tensor gamma1, Tensor? beta1, Tensor wuq, Tensor? descale1, Tensor gamma2, Tensor cos,
        Tensor sin, Tensor wuk, Tensor kv_cache, Tensor kv_cache_rope, Tensor slotmapping,
        Tensor? quant_scale0, Tensor? quant_offset0, Tensor? bias0, Tensor? quant_scale1,
        Tensor? quant_offset1, Tensor? bias1, Tensor? ctkv_scale, Tensor? q_nope_scale,
        str cache_mode, str quant_mode, bool enable_inner_out, Tensor(a!) q_out0,
        Tensor(b!) kv_cache_out0, Tensor(c!) q_out1, Tensor(d!) kv_cache_out1,
        Tensor(e!) inner_out) -> ())",
    .dtypes = kAnyNarrowFloat,
    .shapes = prolog_shapes,
    .kernel = run_prolog,
    .no_effect = {"ctkv_scale", "q_nope_scale"},  // Only cache_mode int8_nzcache reads them.
    .takes_private_formats = true,
});

struct HeadProductArgs : Arguments {
  TensorArg x{this, "x"};
  TensorArg weight{this, "weight"};
  TensorArg out{this, "out"};
};

// Multiplies each head of (tokens, heads, channels) by its own matrix.
const Define<HeadProductArgs> head_product({
    .schema = "_C_ascend::batch_matmul_transpose(Tensor x, Tensor weight, Tensor(a!) out) -> ()",
    .dtypes = kAnyNarrowFloat,
    .composite = [](const HeadProductArgs& args) -> Stack {
      const Operand x = args.x().expect_dtype(kNarrowFloats).expect_rank(3);
      const Operand weight = args.weight()
                                 .expect_dtype(x.scalar_type())
                                 .expect_shape({x.sym_size(1), x.sym_size(2), kAny});
      args.out()
          .expect_dtype(x.scalar_type())
          .expect_shape(with_size(x.sym_sizes(), 2, weight.sym_size(2)))
          .copy_(at::bmm(x.transpose(0, 1), weight).transpose(0, 1));
      return {};
    },
});

}  // namespace
}  // namespace softnpu
