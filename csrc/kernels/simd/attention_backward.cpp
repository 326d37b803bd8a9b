// Attention's backward. It recomputes each tile's probabilities P from the rows' statistics:
//
//   dV = (P * dropout)' dOut      dS = P * (dOut V' * dropout - rowsum(dOut * Out))
//   dQ = scale * dS K             dK = scale * dS' Q

#include "kernels/simd/attention_tiles.h"
#include "kernels/simd/entry_points.h"

namespace softnpu::kernels::SOFTNPU_ISA {
namespace {

// One panel of queries, and their incoming gradients, in both orientations.
struct Queries {
  static Index floats(const Attention& attention) {
    return 2 * Panel::floats(attention.depth) + Panel::floats(attention.value_depth) +
           Panels::floats(kPanelWidth, attention.depth) +
           Panels::floats(kPanelWidth, attention.value_depth) + 3 * Index{kPanelWidth};
  }

  Queries(const Attention& attention, float* floats, Index lanes)
      : scaled{floats, lanes},
        gradient{scaled.data + Panel::floats(attention.depth), lanes},
        incoming{gradient.data + Panel::floats(attention.depth), lanes},
        scaled_rows{incoming.data + Panel::floats(attention.value_depth), lanes},
        incoming_rows{scaled_rows.data + Panels::floats(kPanelWidth, attention.depth), lanes},
        shift(incoming_rows.data + Panels::floats(kPanelWidth, attention.value_depth)),
        normaliser(shift + kPanelWidth),
        expected(normaliser + kPanelWidth) {}

  Panel scaled;
  Panel gradient;
  Panel incoming;
  Panels scaled_rows;
  Panels incoming_rows;
  float* shift;
  float* normaliser;
  float* expected;  // rowsum(dOut * Out)
};

class Backward {
 public:
  Backward(const QueryGroup& group, const AttentionGradients& gradients)
      : group_(group),
        attention_(group.attention()),
        gradients_(gradients),
        key_stride_(round_up(attention_.depth, kPanelWidth)),
        value_stride_(round_up(attention_.value_depth, kPanelWidth)),
        key_sums_(group.sequence().key_length * key_stride_),
        value_sums_(group.sequence().key_length * value_stride_),
        block_floats_(kBlockQueries / kPanelWidth * Queries::floats(attention_)),
        tile_floats_(3 * Panel::floats(kTileKeys)),
        key_tile_(attention_.depth),
        value_tile_(attention_.value_depth) {}

  void run() {
    const Index keys = group_.sequence().key_length;
    clear(key_sums_.get(), keys * key_stride_);
    clear(value_sums_.get(), keys * value_stride_);
    for (Index row = 0; row < group_.rows(); row += kBlockQueries) {
      run_block({row, min(kBlockQueries, group_.rows() - row)});
    }
    for (Index key = 0; key < keys; ++key) {
      write_row(gradients_.key, group_.key_place(key), attention_.depth,
                [&](Index column) { return load(key_sums_.get() + key * key_stride_ + column); });
      write_row(gradients_.value, group_.key_place(key), attention_.value_depth, [&](Index column) {
        return load(value_sums_.get() + key * value_stride_ + column);
      });
    }
  }

 private:
  Queries queries_of(Index number, Range rows) const {
    return {attention_, block_floats_.get() + number * Queries::floats(attention_), rows.size};
  }

  void run_block(Range block) {
    for_each_panel(block,
                   [&](Index number, Range rows) { prepare(queries_of(number, rows), rows); });
    for_each_key_tile(group_.reach(block), [&](Range tile) {
      key_tile_.load(group_, attention_.key, tile);
      value_tile_.load(group_, attention_.value, tile);
      for_each_panel(block, [&](Index number, Range rows) {
        const Range keys = overlap(tile, group_.reach(rows));
        if (keys.size > 0) add_tile(queries_of(number, rows), rows, keys);
      });
    });
    for_each_panel(block, [&](Index number, Range rows) {
      drain_panel(
          queries_of(number, rows).gradient, attention_.depth, [&](Index lane, const float* sums) {
            write_row(gradients_.query, group_.query_place(rows.begin + lane), attention_.depth,
                      [&](Index column) { return load(sums + column) * attention_.scale; });
          });
    });
  }

  void prepare(const Queries& queries, Range rows) const {
    clear(queries.scaled.data, Queries::floats(attention_));
    load_queries(group_, rows, attention_.query, attention_.depth, attention_.scale,
                 queries.scaled);
    load_queries(group_, rows, gradients_.out, attention_.value_depth, 1, queries.incoming);
    for (Index lane = 0; lane < rows.size; ++lane) {
      const Place place = group_.query_place(rows.begin + lane);
      read_row(attention_.query, place, attention_.depth, [&](Index column, Vec value) {
        store(queries.scaled_rows.at(lane, column), value * attention_.scale);
      });
      read_row(gradients_.out, place, attention_.value_depth, [&](Index column, Vec value) {
        store(queries.incoming_rows.at(lane, column), value);
      });
      Vec products{};
      read_row(attention_.out, place, attention_.value_depth, [&](Index column, Vec value) {
        products += value * load(queries.incoming_rows.at(lane, column));
      });
      const float sum = number_at(attention_.row_sum, place);
      queries.expected[lane] = sum_lanes(products);
      queries.shift[lane] = softmax_shift(broadcast(number_at(attention_.row_max, place)))[0];
      queries.normaliser[lane] = sum == 0 ? 0 : 1 / sum;
    }
  }

  void add_tile(const Queries& queries, Range rows, Range keys) const {
    const Panel weights{tile_floats_.get(), rows.size};
    const Panel slopes{weights.data + Panel::floats(kTileKeys), rows.size};
    const Panel dropout{slopes.data + Panel::floats(kTileKeys), rows.size};
    const bool drops = attention_.dropout.keep_probability < 1;

    key_tile_.dot(keys, queries.scaled, weights, /*accumulate=*/false);
    add_terms(group_, rows, keys, weights);
    value_tile_.dot(keys, queries.incoming, slopes, /*accumulate=*/false);
    if (drops) {
      load_dropout(group_, rows, keys, dropout);
      multiply_elements(slopes, dropout, keys.size);
    }
    for_each_vector(weights, [&](Index lane) {
      for (Index key = 0; key < keys.size; ++key) {
        const Vec weight = exp_of_negative(load(weights[key] + lane) - load(queries.shift + lane)) *
                           load(queries.normaliser + lane);
        store(weights[key] + lane, weight);
        store(slopes[key] + lane,
              weight * (load(slopes[key] + lane) - load(queries.expected + lane)));
      }
    });
    if (drops) multiply_elements(weights, dropout, keys.size);

    key_tile_.add_weighted(keys, slopes, queries.gradient);
    multiply_packed<kPanelWidth>(slopes.data, keys.size, queries.scaled_rows, attention_.depth,
                                 key_sums_.get() + keys.begin * key_stride_, key_stride_, true);
    multiply_packed<kPanelWidth>(
        weights.data, keys.size, queries.incoming_rows, attention_.value_depth,
        value_sums_.get() + keys.begin * value_stride_, value_stride_, true);
    if (gradients_.scores.data == nullptr) return;
    drain_panel(slopes, keys.size, [&](Index lane, const float* row) {
      std::memcpy(&number_at(gradients_.scores, group_.score_place(rows.begin + lane)) + keys.begin,
                  row, sizeof(float) * static_cast<std::size_t>(keys.size));
    });
  }

  const QueryGroup& group_;
  const Attention& attention_;
  const AttentionGradients& gradients_;
  const Index key_stride_;
  const Index value_stride_;
  const Scratch key_sums_;
  const Scratch value_sums_;
  const Scratch block_floats_;
  const Scratch tile_floats_;
  KeyTile key_tile_;
  KeyTile value_tile_;
};

}  // namespace

void attend_backward(const Attention& attention, const AttentionGradients& gradients) {
  parallel_for(
      attention.batches * attention.key_heads, threads_for(work_of(attention)), [&](Index item) {
        const QueryGroup group(attention, item / attention.key_heads, item % attention.key_heads);
        Backward(group, gradients).run();
      });
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
