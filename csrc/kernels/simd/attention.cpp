// Attention's forward: on tiles, or for a few queries by streaming the cache once.

#include "kernels/simd/attention_tiles.h"
#include "kernels/simd/entry_points.h"
#include "kernels/simd/stream_rows.h"

namespace softnpu::kernels::SOFTNPU_ISA {
namespace {

constexpr Index kMostStreamedQueries = 8;
constexpr Index kStreamedKeys = 256;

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

// Does what advance_softmax does, for one query whose scores lie along a row.
void advance_softmax(float* scores, Index keys, float& highest, float& total, float* sums,
                     Index value_depth) {
  for (Index key = keys; key % kLanes != 0; ++key) scores[key] = -kInfinity;
  Vec lanes = broadcast(highest);
  for (Index key = 0; key < keys; key += kLanes) lanes = larger(load(scores + key), lanes);
  const float before = highest;
  highest = largest_lane(lanes);
  const Vec shift = softmax_shift(broadcast(highest));
  Vec totals{};
  for (Index key = 0; key < keys; key += kLanes) {
    const Vec weights = exp_of_negative(load(scores + key) - shift);
    store(scores + key, weights);
    totals += weights;
  }
  const Vec decay = exp_of_negative(before - shift);
  total = total * decay[0] + sum_lanes(totals);
  for (Index column = 0; column < value_depth; column += kLanes) {
    store(sums + column, load(sums + column) * decay);
  }
}

// Decoding is bound by reading the cache, so each key is used for all its queries as it is loaded.
template <typename T>
void attend_streaming(const QueryGroup& group, const T* key_data, const T* value_data) {
  const Attention& attention = group.attention();
  const Range rows{0, group.rows()};
  const Index depth = round_up(attention.depth, kLanes);
  const Index value_depth = round_up(attention.value_depth, kLanes);
  const Scratch floats(rows.size * (depth + value_depth + kStreamedKeys) + kStreamedKeys);
  const FloatRows queries{floats.get(), rows.size, depth};
  const FloatRows sums{queries[rows.size], rows.size, value_depth};
  const FloatRows scores{sums[rows.size], rows.size, kStreamedKeys};
  float* terms = scores[rows.size];
  float highest[kMostStreamedQueries];
  float totals[kMostStreamedQueries] = {};
  clear(sums.data, rows.size * value_depth);
  for (Index row = 0; row < rows.size; ++row) {
    highest[row] = -kInfinity;
    read_row(
        attention.query, group.query_place(row), attention.depth,
        [&](Index column, Vec value) { store(queries[row] + column, value * attention.scale); });
  }

  const Range reach = group.reach(rows);
  const Index page = attention.page_size > 0 ? attention.page_size : kUnbounded;
  for (Index key = reach.begin; key < reach.begin + reach.size;) {
    const Range keys = overlap({key, min(kStreamedKeys, page - key % page)}, reach);
    const Place place = group.key_place(key);
    const Heads& key_rows = attention.key.rows;
    const Heads& value_rows = attention.value.rows;
    dot_columns(queries, Operand<T>{key_data + place.in(key_rows), 1, key_rows.row_stride},
                attention.depth, keys.size, scores);
    for (Index row = 0; row < rows.size; ++row) {
      if (!group.sees_plainly({row, 1}, keys)) {
        group.write_terms(row, keys, terms);
        for (Index at = 0; at < keys.size; at += kLanes) {
          store(scores[row] + at, add_term(load(scores[row] + at), load(terms + at)));
        }
      }
      advance_softmax(scores[row], keys.size, highest[row], totals[row], sums[row], value_depth);
    }
    add_scaled_rows(scores, Operand<T>{value_data + place.in(value_rows), value_rows.row_stride, 1},
                    keys.size, attention.value_depth, sums);
    key += keys.size;
  }
  for (Index row = 0; row < rows.size; ++row) {
    group.finish(row, highest[row], totals[row],
                 [&](Index column) { return load(sums[row] + column); });
  }
}

bool can_stream(const QueryGroup& group) {
  const Attention& attention = group.attention();
  const auto is_plain = [&](const Cache& cache) {
    return cache.run == 0 && cache.scale.data == nullptr && cache.rows.column_stride == 1 &&
           cache.rows.element == attention.key.rows.element;
  };
  return group.rows() <= kMostStreamedQueries && attention.rope_depth == 0 &&
         attention.dropout.keep_probability == 1 && is_plain(attention.key) &&
         is_plain(attention.value);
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
  parallel_for(groups * blocks, threads, [&](Index item) {
    const QueryGroup group(attention, item % groups / attention.key_heads,
                           item % attention.key_heads);
    // Causal attention's last blocks are its longest, so they go first.
    const Index number = blocks - 1 - item / groups;
    const Index parts = min(blocks, divide_up(group.rows(), kPanelWidth));
    if (number >= parts) return;
    if (!can_stream(group))
      return attend_on_tiles(group, piece(group.rows(), kPanelWidth, parts, number));
    with_floats(attention.key.rows.element, attention.key.rows.data, [&]<typename T>(T* keys) {
      attend_streaming<T>(group, keys, static_cast<T*>(attention.value.rows.data));
    });
  });
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
