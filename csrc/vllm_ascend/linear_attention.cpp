// The operators that vllm-ascend's gated delta nets call, as in Qwen3-Next.

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/zeros.h>

#include "ops/vendor/layers/causal_conv.h"
#include "ops/vendor/layers/delta_rule.h"

namespace softnpu {
namespace {

struct MambaConvArgs : CachedConvArgs {
  OptionalTensorArg output{this, "output"};
  OptionalTensorArg bias{this, "bias"};
  OptionalTensorArg has_history{this, "initial_state_mode"};
  IntArg applies_silu{this, "activation_mode"};
  IntArg is_decode{this, "run_mode"};
};

void check_mamba_conv(const MambaConvArgs& args) {
  const c10::SymInt count = args.check_operands();
  args.output().expect_like(args.x());
  args.bias().expect_dtype(kFloats).expect_shape({args.x().sym_size(-1)});
  args.has_history().expect_dtype({at::kBool, at::kInt, at::kLong}).expect_shape({count});
  args.applies_silu.among({0, 1});
  if (args.is_decode.among({0, 1}) == 0 && args.x().dim() == 2)
    args.starts().expect_given("for a prefill");
}

// Unlike the vendor's operator, vLLM keeps a sequence's last inputs at the start of its slot.
void run_mamba_conv(const MambaConvArgs& args, const at::Tensor& out) {
  const at::Tensor x = args.x().flatten(0, -2);
  const at::Tensor weight = args.weight.wide().contiguous();
  const at::Tensor results = at::zeros(x.sizes(), x.options());
  const std::int64_t history = weight.size(0) - 1;
  const bool speculates = args.accepted.given();
  for (const auto& [number, start, length] : args.sequences()) {
    const at::Tensor slot = args.slot(number);
    if (!slot.defined()) continue;
    const bool goes_on =
        args.has_history.given() ? args.has_history()[number].is_nonzero() : args.is_decode() == 1;
    const at::Tensor earlier =
        goes_on ? slot.narrow(0, speculates ? args.accepted_offset(number) : 0, history)
                : at::zeros({history, x.size(1)}, x.options());
    const at::Tensor window = at::cat({earlier, x.narrow(0, start, length)});
    // The next step may go on from any of the speculated tokens, so all their windows are kept.
    const at::Tensor kept = window.slice(0, speculates ? 1 : length);
    args.cache().expect(kept.size(0) <= slot.size(0), "hold ", kept.size(0), " rows in each slot");
    slot.narrow(0, 0, kept.size(0)).copy_(kept);

    at::Tensor sum = convolve_causally(window, weight);
    if (args.bias.given()) sum.add_(args.bias());
    if (args.applies_silu() == 1) at::silu_(sum);
    results.narrow(0, start, length).copy_(sum);
  }
  out.copy_(results.view(out.sizes()));
}

const Define<MambaConvArgs> mamba_conv({
    .schema = R"(_C_ascend::npu_causal_conv1d_custom(Tensor(a!) output, Tensor x, Tensor weight,
        Tensor(b!) conv_state, Tensor? bias_opt, Tensor? query_start_loc_opt,
        Tensor? cache_indices_opt, Tensor? initial_state_mode_opt, Tensor? num_accepted_tokens_opt,
        int activation_mode, int pad_slot_id, int run_mode) -> ())",
    .dtypes = kAnyFloat,
    .shapes = [](const MambaConvArgs& args) -> Results {
      check_mamba_conv(args);
      return {};
    },
    .kernel = [](const MambaConvArgs& args,
                 const Outputs&) { run_mamba_conv(args, args.output()); },
    .renamed = {{"conv_states", "conv_state"},
                {"bias", "bias_opt"},
                {"query_start_loc", "query_start_loc_opt"},
                {"cache_indices", "cache_indices_opt"},
                {"initial_state_mode", "initial_state_mode_opt"},
                {"num_accepted_tokens", "num_accepted_tokens_opt"}},
});

const Define<MambaConvArgs> mamba_conv_310({
    .schema = R"(_C_ascend::npu_causal_conv1d_310(Tensor x, Tensor weight, Tensor? bias,
        Tensor(a!) conv_states, Tensor? query_start_loc, Tensor? cache_indices,
        Tensor? initial_state_mode, Tensor? num_accepted_tokens, int activation_mode,
        int pad_slot_id, int run_mode) -> Tensor)",
    .dtypes = kAnyFloat,
    .shapes = [](const MambaConvArgs& args) -> Results {
      check_mamba_conv(args);
      return {like(args.x())};
    },
    .kernel = [](const MambaConvArgs& args,
                 const Outputs& outputs) { run_mamba_conv(args, outputs[0]); },
});

Definition<DeltaRuleArgs> recurrent_delta_rule(const std::string& name, const char* scale_name,
                                               DeltaLengths form) {
  return {
      .schema = concat("_C_ascend::", name, R"((Tensor query, Tensor key, Tensor value,
          Tensor(a!) state, *, Tensor? beta=None, float? )",
                       scale_name, R"(=None, Tensor? actual_seq_lengths=None,
          Tensor? ssm_state_indices=None, Tensor? num_accepted_tokens=None, Tensor? g=None,
          Tensor? gk=None) -> Tensor)"),
      .dtypes = kAnyFloat,
      .shapes = [form](const DeltaRuleArgs& args) { return recurrent_delta_shapes(args, form); },
      .kernel =
          [form](const DeltaRuleArgs& args, const Outputs& outputs) {
            run_recurrent_delta_rule(args, form, args.state(), outputs[0]);
          },
      .renamed = {{"scale", scale_name}},
  };
}

const Define<DeltaRuleArgs> delta_rule(recurrent_delta_rule("npu_recurrent_gated_delta_rule",
                                                            "scale", DeltaLengths::kAfterOffset));
const Define<DeltaRuleArgs> delta_rule_310(recurrent_delta_rule(
    "npu_recurrent_gated_delta_rule_310", "scale_value", DeltaLengths::kPlain));

// The two last stages of the chunked rule. Tensors are (batch, heads, tokens, ...), and g is
// already summed within each chunk. With cu_seqlens, the batch's one row holds all sequences.
struct ChunkStageArgs : Arguments {
  // Checks these arguments against the values, and counts the chunks in a row of the batch.
  c10::SymInt check_operands(const Operand& values) const {
    values.expect_dtype(kFloats).expect_rank(4);
    const c10::SymInt heads = values.sym_size(1);
    const c10::SymInt tokens = values.sym_size(2);
    k().expect_dtype(kFloats)
        .expect_shape({values.sym_size(0), kAny, tokens, kAny})
        .expect(k().sym_size(1) > 0 && heads > 0 && heads % k().sym_size(1) == 0,
                "have a number of heads that divides ", heads);
    g().expect_given("for each token").expect_dtype(kFloats).expect_shape(leading_sizes(values));
    const std::int64_t size = chunk_size.among({64, 16, 32, 128});
    const Integers bounds = cu_seqlens();
    if (bounds.empty()) return (tokens + size - 1) / size;
    require(values.sym_size(0) == 1 && bounds.front() == 0 && std::ranges::is_sorted(bounds) &&
                tokens >= bounds.back(),
            "cu_seqlens must rise from 0 to at most ", tokens, ", in a batch of 1");
    std::int64_t chunks = 0;
    for (std::size_t next = 1; next < bounds.size(); ++next)
      chunks += (bounds[next] - bounds[next - 1] + size - 1) / size;
    return chunks;
  }

  struct Chunk {
    at::Tensor of(const at::Tensor& tensor) const { return tensor[row].slice(1, first, end); }

    std::int64_t sequence;
    std::int64_t row;
    std::int64_t number;  // Within its row of the batch.
    std::int64_t first;
    std::int64_t end;
  };

  std::vector<Chunk> chunks() const {
    const Integers bounds = cu_seqlens.given() ? cu_seqlens() : Integers{0, k().size(2)};
    std::vector<Chunk> found;
    for (std::int64_t row = 0, sequence = 0; row < k().size(0); ++row) {
      for (std::int64_t next = 1, number = 0; next < std::ssize(bounds); ++next, ++sequence) {
        for (std::int64_t first = bounds[next - 1]; first < bounds[next]; first += chunk_size()) {
          found.push_back(
              {sequence, row, number++, first, std::min(first + chunk_size(), bounds[next])});
        }
      }
    }
    return found;
  }

  TensorArg k{this, "k"};
  OptionalTensorArg g{this, "g"};
  IntArg chunk_size{this, "chunk_size"};
  IntListArg cu_seqlens{this, "cu_seqlens"};
};

struct ChunkStateArgs : ChunkStageArgs {
  Sizes state_sizes() const {
    const c10::SymInt sequences =
        cu_seqlens.given() ? std::ssize(cu_seqlens()) - 1 : u().sym_size(0);
    return {sequences, u().sym_size(1), k().sym_size(3), u().sym_size(3)};
  }

  TensorArg w{this, "w"};
  TensorArg u{this, "u"};
  OptionalTensorArg initial_state{this, "initial_state"};
  BoolArg gives_final_state{this, "output_final_state"};
};

// Returns the state before each chunk, what each token writes, and each sequence's last state.
// chunk_indices repeats what cu_seqlens says.
const Define<ChunkStateArgs> chunk_states({
    .schema = R"(_C_ascend::chunk_gated_delta_rule_fwd_h(Tensor k, Tensor w, Tensor u,
        Tensor? g=None, *, Tensor? gk=None, Tensor? initial_state=None,
        bool output_final_state=False, int chunk_size=64, bool save_new_value=True,
        int[]? cu_seqlens=None, int[]? chunk_indices=None, bool use_exp2=False,
        bool transpose_state_layout=False) -> (Tensor, Tensor, Tensor))",
    .dtypes = kAnyFloat,
    .shapes = [](const ChunkStateArgs& args) -> Results {
      const Operand u = args.u();
      const c10::SymInt chunks = args.check_operands(u);
      const c10::SymInt key_size = args.k().sym_size(3);
      args.w().expect_dtype(kFloats).expect_shape(with_size(u.sym_sizes(), 3, key_size));
      const Operand initial =
          args.initial_state().expect_dtype(kFloats).expect_shape(args.state_sizes());
      const at::ScalarType dtype = initial ? initial.scalar_type() : at::kFloat;
      return {Shaped{{u.sym_size(0), u.sym_size(1), chunks, key_size, u.sym_size(3)},
                     args.k().scalar_type()},
              like(u),
              args.gives_final_state() ? Shaped{args.state_sizes(), dtype} : unused(dtype)};
    },
    .kernel =
        [](const ChunkStateArgs& args, const Outputs& outputs) {
          const at::Tensor states = at::zeros_symint(args.state_sizes(), at::kFloat);
          if (args.initial_state.given()) states.copy_(args.initial_state());
          outputs[1].zero_();
          for (const auto& chunk : args.chunks()) {
            const at::Tensor state = states[chunk.sequence];
            const at::Tensor written =
                DeltaChunk::written(chunk.of(args.w()), chunk.of(args.u()), state);
            outputs[0][chunk.row].select(1, chunk.number).copy_(state);
            chunk.of(outputs[1]).copy_(written);
            state.copy_(
                DeltaChunk(chunk.of(args.k()), chunk.of(args.g())).next_state(written, state));
          }
          if (args.gives_final_state()) outputs[2].copy_(states);
        },
    .unsupported = {"gk", "save_new_value", "use_exp2", "transpose_state_layout"},
    .no_effect = {"chunk_indices"},
});

struct ChunkOutputArgs : ChunkStageArgs {
  TensorArg q{this, "q"};
  TensorArg v{this, "v"};
  TensorArg h{this, "h"};
  FloatArg scale{this, "scale"};
};

// v and h are the results of the stage above. h may have its chunks and keys on one axis.
const Define<ChunkOutputArgs> chunk_outputs({
    .schema = R"(_C_ascend::chunk_fwd_o(Tensor q, Tensor k, Tensor v, Tensor h, float scale, *,
        Tensor? g=None, Tensor? g_gamma=None, int[]? cu_seqlens=None, int[]? chunk_indices=None,
        int chunk_size=64, bool transpose_state_layout=False) -> Tensor)",
    .dtypes = kAnyFloat,
    .shapes = [](const ChunkOutputArgs& args) -> Results {
      const Operand v = args.v();
      const c10::SymInt chunks = args.check_operands(v);
      const c10::SymInt key_size = args.q().expect_like(args.k()).sym_size(3);
      const Operand h = args.h().expect_dtype(kFloats);
      if (h.dim() == 4) {
        h.expect_shape(with_size(v.sym_sizes(), 2, chunks * key_size));
      } else {
        h.expect_shape({v.sym_size(0), v.sym_size(1), chunks, key_size, v.sym_size(3)});
      }
      return {like(v)};
    },
    .kernel =
        [](const ChunkOutputArgs& args, const Outputs& outputs) {
          const at::Tensor states = args.h().flatten(2, -2);
          const std::int64_t key_size = args.k().size(3);
          outputs[0].zero_();
          for (const auto& chunk : args.chunks()) {
            const at::Tensor state = states[chunk.row].narrow(1, chunk.number * key_size, key_size);
            const at::Tensor read = DeltaChunk(chunk.of(args.k()), chunk.of(args.g()))
                                        .read(chunk.of(args.q()), chunk.of(args.v()).to(at::kFloat),
                                              state.to(at::kFloat));
            chunk.of(outputs[0]).copy_(read * args.scale());
          }
        },
    .unsupported = {"g_gamma", "transpose_state_layout"},
    .no_effect = {"chunk_indices"},
});

}  // namespace
}  // namespace softnpu
