// A search tree with 16 keys a node, so that a step is one comparison of a cache line and has no
// branch to mispredict. Many values descend together, which makes their cache misses overlap.

#include "kernels/parallel.h"
#include "kernels/simd/entry_points.h"
#include "kernels/simd/loops.h"
#include "kernels/simd/vec.h"

namespace softnpu::kernels::SOFTNPU_ISA {
namespace {

constexpr Index kBatch = 128;
constexpr Index kValuesPerItem = 32 * kBatch;
constexpr Index kNode = 16;
constexpr int kMostLevels = 8;
// Up to this many boundaries, comparing many values with each beats the tree.
constexpr Index kFewBoundaries = 2 * kLanes;

// Written so that a NaN value comes after every boundary.
template <bool kRight, typename T>
auto comes_before(T boundary, T value) {
  if constexpr (kRight) {
    return !(boundary > value);
  } else {
    return !(boundary >= value);
  }
}

// Level 0 is the boundaries, and each level above holds the last key of every whole node below.
// A level is padded with its last key to one node more than it fills.
template <typename T>
class Tree {
 public:
  Tree(const T* boundaries, Index count)
      : memory_((count + count / (kNode - 1) + kMostLevels * kNode) * Index{sizeof(T)} /
                Index{sizeof(float)}) {
    T* keys = reinterpret_cast<T*>(memory_.get());
    const T* below = boundaries;
    for (Index step = 1; count > 0; step = kNode, count /= kNode) {
      const Index padded = (count / kNode + 1) * kNode;
      for (Index at = 0; at < count; ++at) keys[at] = below[at * step + step - 1];
      for (Index at = count; at < padded; ++at) keys[at] = keys[count - 1];
      levels_[height_++] = {keys, static_cast<std::int32_t>(count)};
      below = keys;
      keys += padded;
    }
  }

  template <bool kRight>
  void search(const T* values, std::int32_t* places) const {
    for (Index at = 0; at < kBatch; ++at) places[at] = 0;
    if (height_ == 0) return;
    if (levels_[0].count <= kFewBoundaries) return compare_with_all<kRight>(values, places);
    for (int height = height_ - 1; height >= 0; --height) {
      const Level level = levels_[height];
      const T* below = levels_[height > 0 ? height - 1 : 0].keys;
      for (Index at = 0; at < kBatch; ++at) {
        const std::int32_t first = places[at] * std::int32_t{kNode};
        const std::int32_t place = first + count_before<kRight>(level.keys + first, values[at]);
        places[at] = place < level.count ? place : level.count;
        if (height > 0) __builtin_prefetch(below + places[at] * kNode);
      }
    }
  }

 private:
  struct Level {
    const T* keys;
    std::int32_t count;
  };

  template <bool kRight>
  static int count_before(const T* node, T value) {
    int count = 0;
    if constexpr (std::is_same_v<T, float>) {
      for (Index at = 0; at < kNode; at += kLanes) {
        count += count_true(comes_before<kRight>(load(node + at), broadcast(value)));
      }
    } else {
      for (Index at = 0; at < kNode; ++at) count += comes_before<kRight>(node[at], value);
    }
    return count;
  }

  template <bool kRight>
  void compare_with_all(const T* values, std::int32_t* places) const {
    for (Index boundary = 0; boundary < levels_[0].count; ++boundary) {
      const T key = levels_[0].keys[boundary];
      for (Index at = 0; at < kBatch; ++at) places[at] += comes_before<kRight>(key, values[at]);
    }
  }

  Scratch memory_;
  Level levels_[kMostLevels] = {};
  int height_ = 0;
};

template <typename Out>
void write_places(const std::int32_t* places, Index count, Out* out) {
  for (Index at = 0; at < count; ++at) out[at] = places[at];
}

template <typename T>
void search_all(const Bucketize& search) {
  const Tree<T> tree(static_cast<const T*>(search.boundaries), search.boundary_count);
  const auto search_item = [&](Index item) {
    const Index end = min(search.count, (item + 1) * kValuesPerItem);
    for (Index first = item * kValuesPerItem; first < end; first += kBatch) {
      const Index count = min(kBatch, end - first);
      alignas(64) T values[kBatch];
      alignas(64) std::int32_t places[kBatch];
      for (Index at = 0; at < count; ++at)
        values[at] = static_cast<const T*>(search.values)[first + at];
      for (Index at = count; at < kBatch; ++at) values[at] = 0;
      if (search.right) {
        tree.template search<true>(values, places);
      } else {
        tree.template search<false>(values, places);
      }
      if (search.out_is_int32) {
        write_places(places, count, static_cast<std::int32_t*>(search.out) + first);
      } else {
        write_places(places, count, static_cast<std::int64_t*>(search.out) + first);
      }
    }
  };
  parallel_for(divide_up(search.count, kValuesPerItem), threads_for(8 * search.count), search_item);
}

}  // namespace

void bucketize(const Bucketize& search) {
  switch (search.key) {
    case Bucketize::Key::kFloat32:
      return search_all<float>(search);
    case Bucketize::Key::kFloat64:
      return search_all<double>(search);
    case Bucketize::Key::kInt32:
      return search_all<std::int32_t>(search);
    case Bucketize::Key::kInt64:
      return search_all<std::int64_t>(search);
  }
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
