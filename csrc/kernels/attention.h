// Attention with an online softmax: scores exist a tile at a time, and sums are in float32.
//
//   score[i, j] = scale * (query[i] . key[j] + query_rope[i] . key_rope[j])
//                 + bias_scale * bias[i, j]
//   out[i] = dropout(softmax(the scores that row i may see)) * value
//
// A row that sees nothing gives zeros. Results do not depend on the number of threads.
#pragma once

#include "kernels/dropout.h"
#include "kernels/element.h"

namespace softnpu::kernels {

// A tensor with the axes batch, head, row and column. Strides count elements; 0 repeats.
struct Heads {
  void* data = nullptr;  // Null if the tensor is absent.
  Element element = Element::kFloat32;
  Index batch_stride = 0;
  Index head_stride = 0;
  Index row_stride = 0;
  Index column_stride = 1;
};

// Keys or values. When they are paged, the batch axis counts pages.
struct Cache {
  Heads rows;
  // If not 0, columns are stored in runs of this many (a multiple of 16), `run_stride` apart.
  Index run = 0;
  Index run_stride = 0;
  // For int8 rows, which stand for (row + offset) * scale. Both are float32; offset may be absent.
  Heads scale;
  Heads offset;
  bool scaled_by_page = false;  // If so, scale and offset are indexed by page and row in the page.
};

inline constexpr Index kUnbounded = Index{1} << 40;

struct Sequence {
  Index query_start = 0;  // The sequence's first row in the query and the output.
  Index query_length = 0;
  Index key_start = 0;
  Index key_length = 0;
  // Query i may see key j if first_offset <= j - i <= last_offset, or if j < prefix.
  Index first_offset = -kUnbounded;
  Index last_offset = kUnbounded;
  Index prefix = 0;
  Index first_score = 0;                // The dropout number of the sequence's first score.
  const std::int32_t* pages = nullptr;  // Its row of the block table, if keys are paged.
};

struct Attention {
  const Sequence* sequences = nullptr;  // Sequence b has batch index b.
  Index batches = 0;
  Index heads = 0;
  Index key_heads = 0;  // Divides `heads`.
  Index depth = 0;
  Index rope_depth = 0;
  Index value_depth = 0;
  Index page_size = 0;

  Heads query;
  Heads query_rope;
  Cache key;
  Cache key_rope;
  Cache value;
  float scale = 1;

  // The bias and the mask are indexed from the start of each sequence.
  Heads bias;
  float bias_scale = 1;
  Heads mask;              // Bytes.
  bool mask_hides = true;  // Whether a nonzero byte hides its key, or shows it.

  const float* sinks = nullptr;  // For each head, an extra score that only takes weight away.
  Dropout dropout;

  Heads out;
  // Optional, float32, a column each: a row's highest score, and its sum of exp(score - highest).
  Heads row_max;
  Heads row_sum;
};

// The gradients of an attention with no pages, rope or int8. `out`, `row_max` and `row_sum` hold
// the forward's results.
struct AttentionGradients {
  Heads out;  // The gradient of the forward's result.
  Heads query;
  Heads key;
  Heads value;
  Heads scores;  // Optional, float32 and zeroed, indexed like the bias.
};

void attend(const Attention& attention);
void attend_backward(const Attention& attention, const AttentionGradients& gradients);

}  // namespace softnpu::kernels
