// Attention's forward: on tiles, or for a few queries by streaming the cache once.

#include "kernels/simd/attention_streaming.h"
#include "kernels/simd/attention_tiles.h"
#include "kernels/simd/entry_points.h"

namespace softnpu::kernels::SOFTNPU_ISA {
namespace {

// The running state of one panel of queries.
struct Running {
  static Index floats(const Attention& attention) {
    return Panel::floats(attention.depth) + Panel::floats(attention.rope_depth) +
           Panel::floats(attention.value_depth) + 2 * Index{kPanelWidth};
  }

  Running(const Attention& attention, float* floats, Index lanes)
      : queries{floats, lanes},
        ropes{queries.data + Panel::floats(attention.depth), lanes},
        sums{ropes.data + Panel::floats(attention.rope_depth), lanes},
        highest(sums.data + Panel::floats(attention.value_depth)),
        total(highest + kPanelWidth) {}

  Panel queries;
  Panel ropes;
  Panel sums;
  float* highest;
  float* total;
};

// Turns scores into weights, and rescales what earlier tiles summed to the same highest score.
void advance_softmax(const Running& state, Panel scores, Index keys, Index value_depth) {
  for_each_vector(scores, [&](Index lane) {
    const Vec before = load(state.highest + lane);
    Vec highest = before;
    for (Index key = 0; key < keys; ++key) highest = larger(load(scores[key] + lane), highest);
    const Vec shift = softmax_shift(highest);
    Vec total{};
    for (Index key = 0; key < keys; ++key) {
      const Vec weight = exp_of_negative(load(scores[key] + lane) - shift);
      store(scores[key] + lane, weight);
      total += weight;
    }
    const Vec decay = exp_of_negative(before - shift);
    store(state.highest + lane, highest);
    store(state.total + lane, load(state.total + lane) * decay + total);
    for (Index row = 0; row < value_depth; ++row) {
      store(state.sums[row] + lane, load(state.sums[row] + lane) * decay);
    }
  });
}

void attend_on_tiles(const QueryGroup& group, Range block) {
  const Attention& attention = group.attention();
  const Index state_floats = Running::floats(attention);
  const Scratch states(divide_up(block.size, kPanelWidth) * state_floats);
  const auto state_of = [&](Index number, Range rows) {
    return Running(attention, states.get() + number * state_floats, rows.size);
  };
  for_each_panel(block, [&](Index number, Range rows) {
    const Running state = state_of(number, rows);
    clear(state.queries.data, state_floats);
    for_each_vector(state.queries,
                    [&](Index lane) { store(state.highest + lane, QueryGroup::hidden()); });
    load_queries(group, rows, attention.query, attention.depth, attention.scale, state.queries);
    if (attention.rope_depth == 0) return;
    load_queries(group, rows, attention.query_rope, attention.rope_depth, attention.scale,
                 state.ropes);
  });

  KeyTile key_tile(attention.depth);
  KeyTile rope_tile(attention.rope_depth);
  KeyTile value_tile(attention.value_depth);
  const Scratch score_floats(Panel::floats(kTileKeys));
  const Scratch dropout_floats(Panel::floats(kTileKeys));
  for_each_key_tile(group.reach(block), [&](Range tile) {
    key_tile.load(group, attention.key, tile);
    rope_tile.load(group, attention.key_rope, tile);
    value_tile.load(group, attention.value, tile);
    for_each_panel(block, [&](Index number, Range rows) {
      const Range keys = overlap(tile, group.reach(rows));
      if (keys.size <= 0) return;
      const Running state = state_of(number, rows);
      const Panel scores{score_floats.get(), rows.size};
      key_tile.dot(keys, state.queries, scores, /*accumulate=*/false);
      rope_tile.dot(keys, state.ropes, scores, /*accumulate=*/true);
      add_terms(group, rows, keys, scores);
      advance_softmax(state, scores, keys.size, attention.value_depth);
      if (attention.dropout.keep_probability < 1) {
        const Panel factors{dropout_floats.get(), rows.size};
        load_dropout(group, rows, keys, factors);
        multiply_elements(scores, factors, keys.size);
      }
      value_tile.add_weighted(keys, scores, state.sums);
    });
  });

  for_each_panel(block, [&](Index number, Range rows) {
    const Running state = state_of(number, rows);
    drain_panel(state.sums, attention.value_depth, [&](Index lane, const float* sums) {
      group.finish(rows.begin + lane, state.highest[lane], state.total[lane],
                   [&](Index column) { return load(sums + column); });
    });
  });
}

}  // namespace

void attend(const Attention& attention) {
  Index most_rows = 0;
  for (Index batch = 0; batch < attention.batches; ++batch) {
    most_rows = max(most_rows, QueryGroup(attention, batch, 0).rows());
  }
  const int threads = threads_for(work_of(attention));
  const Index groups = attention.batches * attention.key_heads;
  if (groups == 0) return;
  const Index blocks = min(max(divide_up(most_rows, kBlockQueries), divide_up(threads, groups)),
                           divide_up(most_rows, kPanelWidth));
  // The parts into which a streamed sequence's heads are cut.
  const Index head_parts =
      has_interleaved_heads(attention)
          ? min(attention.key_heads, divide_up(2 * Index{threads}, attention.batches))
          : attention.key_heads;
  parallel_for(groups * blocks, threads, [&](Index item) {
    const Index batch = item % groups / attention.key_heads;
    const Index head = item % attention.key_heads;
    const QueryGroup group(attention, batch, head);
    // Causal attention's last blocks are its longest, so they go first.
    const Index number = blocks - 1 - item / groups;
    const Index parts = min(blocks, divide_up(group.rows(), kPanelWidth));
    if (number >= parts) return;
    if (!can_stream(attention, group.rows()))
      return attend_on_tiles(group, piece(group.rows(), kPanelWidth, parts, number));
    if (head >= head_parts) return;
    with_floats(attention.key.rows.element, nullptr, [&]<typename T>(T* /*type*/) {
      attend_streaming<T>(attention, batch, piece(attention.key_heads, 1, head_parts, head));
    });
  });
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
