// vllm-ascend's variants of the vendor's sparse attention, its indexer and its cache write.

#include "ops/vendor/sparse_attention/sparse_flash.h"

namespace softnpu {
namespace {

// Fields that only pass their arguments on to the vendor's operator.
struct IndexingArgs : TokenArgs {
  TensorArg weights{this, "weights"};
  IntArg sparse_count{this, "sparse_count"};
};

struct QuantIndexingArgs : IndexingArgs {
  TensorArg query_dequant_scale{this, "query_dequant_scale"};
  TensorArg key_dequant_scale{this, "key_dequant_scale"};
  IntArg query_quant_mode{this, "query_quant_mode"};
  IntArg key_quant_mode{this, "key_quant_mode"};
};

const Renames kIndexingNames{{"query_lengths", "actual_seq_lengths_query"},
                             {"key_lengths", "actual_seq_lengths_key"}};

const Define<IndexingArgs> lightning_indexer({
    .schema = R"(_C_ascend::npu_lightning_indexer(Tensor query, Tensor key, Tensor weights, *,
        Tensor? actual_seq_lengths_query=None, Tensor? actual_seq_lengths_key=None,
        Tensor? block_table=None, str layout_query="BSND", str layout_key="BSND",
        int sparse_count=2048, int sparse_mode=3) -> (Tensor, Tensor))",
    .dtypes = kAnyNarrowFloat,
    .composite =
        [](const IndexingArgs& args) { return args.forward_to("npu::npu_lightning_indexer", {}); },
    .renamed = kIndexingNames,
});

const Define<QuantIndexingArgs> lightning_indexer_quant({
    .schema = R"(_C_ascend::npu_lightning_indexer_quant(Tensor query, Tensor key, Tensor weights,
        Tensor query_dequant_scale, Tensor key_dequant_scale, *,
        Tensor? actual_seq_lengths_query=None, Tensor? actual_seq_lengths_key=None,
        Tensor? block_table=None, int query_quant_mode=0, int key_quant_mode=0,
        str layout_query="BSND", str layout_key="BSND", int sparse_count=2048, int sparse_mode=3)
        -> Tensor)",
    .dtypes = "int8",
    .composite =
        [](const QuantIndexingArgs& args) {
          return args.forward_to("npu::npu_quant_lightning_indexer", {});
        },
    .renamed = kIndexingNames,
});

struct PlainSparseArgs : SparseArgs {
  BoolArg return_softmax_lse{this, "return_softmax_lse"};
};

const Define<PlainSparseArgs> sparse_attention({
    .schema = R"(_C_ascend::npu_sparse_flash_attention(Tensor query, Tensor key, Tensor value,
        Tensor sparse_indices, float scale_value, *, Tensor? block_table=None,
        Tensor? actual_seq_lengths_query=None, Tensor? actual_seq_lengths_kv=None,
        Tensor? query_rope=None, Tensor? key_rope=None, int sparse_block_size=1,
        str layout_query="BSND", str layout_kv="BSND", int sparse_mode=3, int attention_mode=2,
        bool return_softmax_lse=False) -> (Tensor, Tensor, Tensor))",
    .dtypes = kAnyNarrowFloat,
    .composite =
        [](const PlainSparseArgs& args) {
          return args.forward_to("npu::npu_sparse_flash_attention", {});
        },
    .renamed = kSparseNames,
});

struct PackedSparseArgs : QuantizedSparseArgs {
  BoolArg return_softmax_lse{this, "return_softmax_lse"};
};

// Unlike the vendor's operator, it can also give the softmax's maxima and sums.
const Define<PackedSparseArgs> kv_quant_sparse_attention({
    .schema = R"(_C_ascend::npu_kv_quant_sparse_flash_attention(Tensor query, Tensor key,
        Tensor value, Tensor sparse_indices, float scale_value, int key_quant_mode,
        int value_quant_mode, *, Tensor? block_table=None, Tensor? actual_seq_lengths_query=None,
        Tensor? actual_seq_lengths_kv=None, int sparse_block_size=1, str layout_query="BSND",
        str layout_kv="BSND", int sparse_mode=3, int attention_mode=2, int quant_scale_repo_mode=1,
        int tile_size=128, int rope_head_dim=64, bool return_softmax_lse=False)
        -> (Tensor, Tensor, Tensor))",
    .dtypes = "float16, bfloat16; int8 cache",
    .shapes =
        [](const PackedSparseArgs& args) {
          Results results = quantized_sparse_shapes(args);
          results.resize(3, args.return_softmax_lse()
                                ? args.softmax_shape(1, args.query().sym_size(-2))
                                : unused(at::kFloat));
          return results;
        },
    .kernel = attend_to_quantized,
    .renamed = kSparseNames,
});

struct CacheScatterArgs : Arguments {
  TensorArg input{this, "input"};
  TensorArg indices{this, "indices"};
  TensorArg updates{this, "updates"};
};

const Define<CacheScatterArgs> scatter_into_cache({
    .schema = R"(_C_ascend::npu_scatter_nd_update_v2(Tensor(a!) input, Tensor indices,
        Tensor updates) -> ())",
    .dtypes = "any",
    .composite = [](const CacheScatterArgs& args) -> Stack {
      args.forward_to("npu::npu_scatter_nd_update_", {});
      return {};
    },
});

}  // namespace
}  // namespace softnpu
