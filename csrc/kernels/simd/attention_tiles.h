// Attention on tiles, forward and backward. Scores are held transposed, a key to a row and a query
// to a lane. The softmax then needs no sums across lanes, keys and values are used in the order in
// which they are stored, and the scores are already a packed operand for the next product.
#pragma once

#include "kernels/parallel.h"
#include "kernels/simd/attention_rows.h"
#include "kernels/simd/tile.h"

namespace softnpu::kernels::SOFTNPU_ISA {

// A panel's scores (12 KiB at most) stay in L1 beside its queries and its sums.
inline constexpr Index kTileKeys = 96;
// Keys and values are widened once for this many queries.
inline constexpr Index kBlockQueries = 256;

// A panel holds up to kPanelWidth queries, one in each lane. Its rows are channels or keys.
struct Panel {
  static constexpr Index floats(Index rows) { return round_up(rows, kLanes) * kPanelWidth; }
  float* operator[](Index row) const { return data + row * kPanelWidth; }

  float* data;
  Index lanes;
};

// Calls body(lane) for the first lane of each vector that the panel uses.
template <typename Body>
[[gnu::always_inline]] inline void for_each_vector(Panel panel, const Body& body) {
  body(0);
  if (panel.lanes > kLanes) body(kLanes);
}

// Fills a panel from rows of `length` floats, which write(lane, row) provides.
template <typename Write>
void fill_panel(Panel panel, Index length, const Write& write) {
  const Index stride = round_up(length, kLanes);
  const Scratch rows(panel.lanes * stride);
  for (Index lane = 0; lane < panel.lanes; ++lane) write(lane, rows.get() + lane * stride);
  widen_block(Operand<float>{rows.get(), 1, stride}, length, panel.lanes,
              [&](Index row, Index lane) { return panel[row] + lane; });
}

// Empties a panel, by calling read(lane, row) with the floats of each lane.
template <typename Read>
void drain_panel(Panel panel, Index length, const Read& read) {
  const Index stride = round_up(length, kLanes);
  const Scratch rows(kPanelWidth * stride);
  pack_rows(Operand<float>{panel.data, 1, kPanelWidth}, panel.lanes, length, rows.get(), stride);
  for (Index lane = 0; lane < panel.lanes; ++lane) read(lane, rows.get() + lane * stride);
}

inline void load_queries(const QueryGroup& group, Range rows, const Heads& source, Index depth,
                         float scale, Panel panel) {
  fill_panel(panel, depth, [&](Index lane, float* row) {
    read_row(source, group.query_place(rows.begin + lane), depth,
             [&](Index column, Vec value) { store(row + column, value * scale); });
  });
}

// Up to kTileKeys keys or values as float32, in slabs of columns with a constant row stride.
class KeyTile {
 public:
  explicit KeyTile(Index depth)
      : depth_(depth), floats_(divide_up(depth, kSlab) * kTileKeys * kStride) {}

  void load(const QueryGroup& group, const Cache& cache, Range keys) {
    first_key_ = keys.begin;
    if (depth_ == 0) return;
    for (Index key = keys.begin; key < keys.begin + keys.size; ++key) {
      group.read_cached(cache, key, depth_,
                        [&](Index column, Vec value) { store(at(key, column), value); });
    }
  }

  // scores = these keys * queries, or scores += it.
  void dot(Range keys, Panel queries, Panel scores, bool accumulate) const {
    for (Index column = 0; column < depth_; column += kSlab) {
      multiply<kStride, 1>(at(keys.begin, column), keys.size, {queries[column], queries.lanes},
                           min(kSlab, depth_ - column), scores.data, accumulate || column > 0);
    }
  }

  // sums += these keys, transposed, * weights.
  void add_weighted(Range keys, Panel weights, Panel sums) const {
    for (Index column = 0; column < depth_; column += kSlab) {
      multiply<1, kStride>(at(keys.begin, column), min(kSlab, depth_ - column), weights, keys.size,
                           sums[column], true);
    }
  }

 private:
  static constexpr Index kSlab = 192;
  static constexpr Index kStride = kSlab + 16;  // Keeps rows from sharing cache sets.

  float* at(Index key, Index column) const {
    return floats_.get() + (column / kSlab * kTileKeys + key - first_key_) * kStride +
           column % kSlab;
  }

  template <Index kRowStride, Index kStepStride>
  static void multiply(const float* left, Index rows, Panel right, Index depth, float* sums,
                       bool accumulate) {
    with_count<2>(divide_up(right.lanes, kLanes), [&](auto vectors) {
      for (Index row = 0; row < rows; row += kTileRows) {
        with_count<kTileRows>(rows - row, [&](auto tile_rows) {
          multiply_tile<tile_rows, vectors, kRowStride, kStepStride>(
              left + row * kRowStride, right.data, depth, sums + row * kPanelWidth, kPanelWidth,
              accumulate);
        });
      }
    });
  }

  Index depth_;
  Scratch floats_;
  Index first_key_ = 0;
};

// Calls visit(keys) for each tile of `reach`. Tiles start at fixed keys, so that a query's sums do
// not depend on which other queries share its block.
template <typename Visit>
void for_each_key_tile(Range reach, const Visit& visit) {
  for (Index start = reach.begin / kTileKeys * kTileKeys; start < reach.begin + reach.size;
       start += kTileKeys) {
    if (const Range keys = overlap({start, kTileKeys}, reach); keys.size > 0) visit(keys);
  }
}

// Calls visit(number, rows) for each panel's worth of `block`.
template <typename Visit>
void for_each_panel(Range block, const Visit& visit) {
  for (Index row = 0; row < block.size; row += kPanelWidth) {
    visit(row / kPanelWidth, Range{block.begin + row, min(kPanelWidth, block.size - row)});
  }
}

inline void add_terms(const QueryGroup& group, Range rows, Range keys, Panel scores) {
  if (group.sees_plainly(rows, keys)) return;
  const Scratch floats(Panel::floats(keys.size));
  const Panel terms{floats.get(), rows.size};
  fill_panel(terms, keys.size,
             [&](Index lane, float* row) { group.write_terms(rows.begin + lane, keys, row); });
  for_each_vector(scores, [&](Index lane) {
    for (Index key = 0; key < keys.size; ++key) {
      store(scores[key] + lane, add_term(load(scores[key] + lane), load(terms[key] + lane)));
    }
  });
}

inline void load_dropout(const QueryGroup& group, Range rows, Range keys, Panel factors) {
  fill_panel(factors, keys.size,
             [&](Index lane, float* row) { group.write_dropout(rows.begin + lane, keys, row); });
}

inline void multiply_elements(Panel target, Panel factors, Index rows) {
  for_each_vector(target, [&](Index lane) {
    for (Index row = 0; row < rows; ++row) {
      store(target[row] + lane, load(target[row] + lane) * load(factors[row] + lane));
    }
  });
}

inline void clear(float* floats, Index count) {
  std::memset(floats, 0, sizeof(float) * static_cast<std::size_t>(count));
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
