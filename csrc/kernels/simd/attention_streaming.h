// Attention for a few queries, as in decoding. That is bound by reading the cache, so each key is
// used for all its queries as it is loaded.
#pragma once

#include "kernels/simd/attention_tiles.h"
#include "kernels/simd/stream_rows.h"

namespace softnpu::kernels::SOFTNPU_ISA {

inline constexpr Index kMostStreamedQueries = 8;
inline constexpr Index kStreamedKeys = 256;

// Turns one query's scores into weights, and rescales its earlier sums to the same highest score.
inline void advance_softmax(float* scores, Index keys, float& highest, float& total, float* sums,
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

// The running state of one key head's queries, in floats that the caller owns.
class StreamedHead {
 public:
  static Index floats(const QueryGroup& group) {
    const Attention& attention = group.attention();
    const Index widths =
        round_up(attention.depth, kLanes) + round_up(attention.value_depth, kLanes);
    return group.rows() * widths + 2 * kMostStreamedQueries;
  }

  StreamedHead(const QueryGroup& group, float* floats)
      : group_(group),
        queries_{floats, group.rows(), round_up(group.attention().depth, kLanes)},
        sums_{queries_[group.rows()], group.rows(),
              round_up(group.attention().value_depth, kLanes)},
        highest_(sums_[group.rows()]),
        totals_(highest_ + kMostStreamedQueries) {}

  void start() const {
    const Attention& attention = group_.attention();
    clear(sums_.data, sums_.count * sums_.stride);
    for (Index row = 0; row < queries_.count; ++row) {
      highest_[row] = -kInfinity;
      totals_[row] = 0;
      read_row(
          attention.query, group_.query_place(row), attention.depth,
          [&](Index column, Vec value) { store(queries_[row] + column, value * attention.scale); });
    }
  }

  // The keys lie in one page. `scores` has a row to spare.
  template <typename T>
  void add(Range keys, FloatRows scores) const {
    const Attention& attention = group_.attention();
    const Place place = group_.key_place(keys.begin);
    const auto first_of = [&](const Heads& rows) {
      return static_cast<const T*>(rows.data) + place.in(rows);
    };
    dot_columns(queries_,
                Operand<T>{first_of(attention.key.rows), 1, attention.key.rows.row_stride},
                attention.depth, keys.size, scores);
    float* terms = scores[scores.count];
    for (Index row = 0; row < scores.count; ++row) {
      if (!group_.sees_plainly({row, 1}, keys)) {
        group_.write_terms(row, keys, terms);
        for (Index at = 0; at < keys.size; at += kLanes)
          store(scores[row] + at, add_term(load(scores[row] + at), load(terms + at)));
      }
      advance_softmax(scores[row], keys.size, highest_[row], totals_[row], sums_[row],
                      attention.value_depth);
    }
    add_scaled_rows(scores,
                    Operand<T>{first_of(attention.value.rows), attention.value.rows.row_stride, 1},
                    keys.size, attention.value_depth, sums_);
  }

  void finish() const {
    for (Index row = 0; row < sums_.count; ++row)
      group_.finish(row, highest_[row], totals_[row],
                    [&](Index column) { return load(sums_[row] + column); });
  }

 private:
  QueryGroup group_;
  FloatRows queries_;
  FloatRows sums_;
  float* highest_;
  float* totals_;
};

inline bool has_interleaved_heads(const Attention& attention) {
  return attention.key_heads > 1 && attention.key.rows.head_stride < attention.key.rows.row_stride;
}

// Where a token's heads lie side by side, as in a paged cache, they take turns over as many keys
// as stay in L2. What the hardware fetches beside one head then serves the next.
template <typename T>
void attend_streaming(const Attention& attention, Index batch, Range heads) {
  constexpr Index kInterleavedKeys = 128;
  const QueryGroup first(attention, batch, heads.begin);
  const Index head_floats = StreamedHead::floats(first);
  const Scratch floats(heads.size * head_floats + (first.rows() + 1) * kStreamedKeys);
  const FloatRows scores{floats.get() + heads.size * head_floats, first.rows(), kStreamedKeys};
  const auto for_each_head = [&](const auto& body) {
    for (Index head = 0; head < heads.size; ++head)
      body(StreamedHead({attention, batch, heads.begin + head}, floats.get() + head * head_floats));
  };

  for_each_head([](const StreamedHead& head) { head.start(); });
  const Range reach = first.reach({0, first.rows()});
  const Index page = attention.page_size > 0 ? attention.page_size : kUnbounded;
  const Index at_once = has_interleaved_heads(attention) ? kInterleavedKeys : kStreamedKeys;
  for (Index key = reach.begin; key < reach.begin + reach.size;) {
    const Range keys = overlap({key, min(at_once, page - key % page)}, reach);
    for_each_head([&](const StreamedHead& head) { head.add<T>(keys, scores); });
    key += keys.size;
  }
  for_each_head([](const StreamedHead& head) { head.finish(); });
}

inline bool can_stream(const Attention& attention, Index rows) {
  const auto is_plain = [&](const Cache& cache) {
    return cache.run == 0 && cache.scale.data == nullptr && cache.rows.column_stride == 1 &&
           cache.rows.element == attention.key.rows.element;
  };
  return rows <= kMostStreamedQueries && attention.rope_depth == 0 &&
         attention.dropout.keep_probability == 1 && is_plain(attention.key) &&
         is_plain(attention.value);
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
