// What attention needs a row at a time: where rows lie, which keys they see, and their results.
#pragma once

#include "kernels/attention.h"
#include "kernels/simd/dropout.h"
#include "kernels/simd/elements.h"
#include "kernels/simd/loops.h"
#include "kernels/simd/math.h"

namespace softnpu::kernels::SOFTNPU_ISA {

struct Place {
  Index batch;
  Index head;
  Index row;

  Index in(const Heads& tensor) const {
    return batch * tensor.batch_stride + head * tensor.head_stride + row * tensor.row_stride;
  }
};

// Calls emit(column, vector) along one row.
template <typename Emit>
void read_row(const Heads& tensor, Place place, Index columns, const Emit& emit) {
  with_elements(tensor.element, tensor.data, [&](const auto* data) {
    const Index stride = tensor.column_stride;
    data += place.in(tensor);
    for (Index column = 0; column < columns; column += kLanes) {
      emit(column, load(data + column * stride, columns - column, stride));
    }
  });
}

// Stores fetch(column) along one row.
template <typename Fetch>
void write_row(const Heads& tensor, Place place, Index columns, const Fetch& fetch) {
  with_floats(tensor.element, tensor.data, [&](auto* data) {
    const Index stride = tensor.column_stride;
    data += place.in(tensor);
    for (Index column = 0; column < columns; column += kLanes) {
      store(data + column * stride, fetch(column), columns - column, stride);
    }
  });
}

inline float& number_at(const Heads& tensor, Place place) {
  return static_cast<float*>(tensor.data)[place.in(tensor)];
}

// The queries of one sequence that share a key head. They are numbered position by position, the
// heads of a position side by side, so that neighbours see nearly the same keys.
class QueryGroup {
 public:
  QueryGroup(const Attention& attention, Index batch, Index key_head)
      : attention_(attention),
        sequence_(attention.sequences[batch]),
        batch_(batch),
        key_head_(key_head),
        size_(attention.heads / attention.key_heads) {}

  const Attention& attention() const { return attention_; }
  const Sequence& sequence() const { return sequence_; }
  Index rows() const { return sequence_.query_length * size_; }

  Place query_place(Index row) const {
    return {batch_, head_of(row), sequence_.query_start + row / size_};
  }
  Place score_place(Index row) const { return {batch_, head_of(row), row / size_}; }
  Place key_place(Index key) const {
    if (sequence_.pages == nullptr) return {batch_, key_head_, sequence_.key_start + key};
    return {sequence_.pages[key / attention_.page_size], key_head_, key % attention_.page_size};
  }

  // Returns a range that covers every key which any of these rows may see.
  Range reach(Range rows) const {
    const Index first = rows.begin / size_;
    const Index last = (rows.begin + rows.size - 1) / size_;
    const Index begin = sequence_.prefix > 0 ? 0 : max(0, first + sequence_.first_offset);
    const Index end = max(sequence_.prefix, last + sequence_.last_offset + 1);
    return {begin, min(end, sequence_.key_length) - begin};
  }

  // Whether all these rows see all these keys, with no bias.
  bool sees_plainly(Range rows, Range keys) const {
    return attention_.mask.data == nullptr && attention_.bias.data == nullptr &&
           keys.begin >= (rows.begin + rows.size - 1) / size_ + sequence_.first_offset &&
           keys.begin + keys.size - 1 <= rows.begin / size_ + sequence_.last_offset;
  }

  // Calls emit(column, vector) along a key or value, as float32.
  template <typename Emit>
  void read_cached(const Cache& cache, Index key, Index columns, const Emit& emit) const {
    const Place place = key_place(key);
    if (cache.run == 0 && cache.scale.data == nullptr) {
      return read_row(cache.rows, place, columns, emit);
    }
    const Place scaling = cache.scaled_by_page ? place : Place{batch_, key_head_, key};
    const auto load_factor = [&](const Heads& factors, Index column) {
      const float* first = &number_at(factors, scaling);
      return factors.column_stride == 0 ? broadcast(*first)
                                        : load(first + column, columns - column);
    };
    with_elements(cache.rows.element, cache.rows.data, [&](const auto* data) {
      const Index stride = cache.rows.column_stride;
      const Index run = cache.run == 0 ? kUnbounded : cache.run;
      data += place.in(cache.rows);
      for (Index column = 0, within = 0; column < columns; column += kLanes, within += kLanes) {
        if (within == run) {
          data += cache.run_stride;
          within = 0;
        }
        Vec value = load(data + within * stride, columns - column, stride);
        if (cache.offset.data != nullptr) value += load_factor(cache.offset, column);
        if (cache.scale.data != nullptr) value *= load_factor(cache.scale, column);
        emit(column, value);
      }
    });
  }

  // What to add to one row's scores: its bias, or minus infinity where it may not see.
  void write_terms(Index row, Range keys, float* terms) const {
    const Place place = score_place(row);
    const auto relative = [&](Index key) {
      return static_cast<std::int32_t>(max(-1, min(key - keys.begin, keys.size)));
    };
    const std::int32_t first = relative(place.row + sequence_.first_offset);
    const std::int32_t last = relative(place.row + sequence_.last_offset);
    const std::int32_t prefix = relative(sequence_.prefix);
    for (std::int32_t at = 0; at < keys.size; at += kLanes) {
      const Ints key = lane_numbers() + at;
      const Vec in_band = key >= first ? (key <= last ? Vec{} : hidden()) : hidden();
      store(terms + at, key < prefix ? Vec{} : in_band);
    }
    read_scorewise(attention_.bias, place, keys, [&](Index at, Vec bias) {
      const Vec term = load(terms + at);
      store(terms + at, term == 0 ? bias * attention_.bias_scale : term);
    });
    read_scorewise(attention_.mask, place, keys, [&](Index at, Vec mask) {
      const Vec term = load(terms + at);
      store(terms + at,
            attention_.mask_hides ? (mask == 0 ? term : hidden()) : (mask == 0 ? hidden() : term));
    });
  }

  // What dropout multiplies one row's probabilities by.
  void write_dropout(Index row, Range keys, float* factors) const {
    const Place place = score_place(row);
    const Index first = sequence_.first_score + keys.begin +
                        (place.head * sequence_.query_length + place.row) * sequence_.key_length;
    const Vec factor = broadcast(1 / attention_.dropout.keep_probability);
    for (Index at = 0; at < keys.size; at += kLanes) {
      store(factors + at,
            kept_lanes(attention_.dropout, first + at, keys.size - at) ? factor : Vec{});
    }
  }

  // Normalises and stores a row, whose weighted values fetch(column) gives.
  template <typename Fetch>
  void finish(Index row, float highest, float sum, const Fetch& fetch) const {
    const Place place = query_place(row);
    float share = 1;
    if (attention_.sinks != nullptr) {
      const float sink = attention_.sinks[place.head];
      const float overall = highest > sink ? highest : sink;
      share = highest == overall ? 1 : __builtin_expf(highest - overall);
      sum = sum * share + (sink == -kInfinity ? 0 : __builtin_expf(sink - overall));
      highest = overall;
    }
    const float factor = sum == 0 ? 0 : share / sum;
    write_row(attention_.out, place, attention_.value_depth,
              [&](Index column) { return fetch(column) * factor; });
    if (attention_.row_max.data != nullptr) number_at(attention_.row_max, place) = highest;
    if (attention_.row_sum.data != nullptr) number_at(attention_.row_sum, place) = sum;
  }

  static Vec hidden() { return broadcast(-kInfinity); }

 private:
  Index head_of(Index row) const { return key_head_ * size_ + row % size_; }

  template <typename Emit>
  static void read_scorewise(const Heads& tensor, Place place, Range keys, const Emit& emit) {
    if (tensor.data == nullptr) return;
    with_elements(tensor.element, tensor.data, [&](const auto* data) {
      const Index stride = tensor.column_stride;
      data += place.in(tensor) + keys.begin * stride;
      for (Index at = 0; at < keys.size; at += kLanes) {
        emit(at, load(data + at * stride, keys.size - at, stride));
      }
    });
  }

  const Attention& attention_;
  const Sequence& sequence_;
  Index batch_;
  Index key_head_;
  Index size_;
};

// A hidden key stays hidden even if its score is NaN.
inline Vec add_term(Vec score, Vec term) {
  return term == -kInfinity ? term : score + term;
}

// The value to subtract from scores before exp: their maximum, or 0 if all are hidden.
inline Vec softmax_shift(Vec highest) {
  return highest == -kInfinity ? Vec{} : highest;
}

inline Range overlap(Range left, Range right) {
  const Index begin = max(left.begin, right.begin);
  return {begin, min(left.begin + left.size, right.begin + right.size) - begin};
}

// About how many multiply-adds the forward takes.
inline Index work_of(const Attention& attention) {
  Index scores = 0;
  for (Index batch = 0; batch < attention.batches; ++batch) {
    scores += attention.sequences[batch].query_length * attention.sequences[batch].key_length;
  }
  return scores * attention.heads * (attention.depth + attention.value_depth);
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
