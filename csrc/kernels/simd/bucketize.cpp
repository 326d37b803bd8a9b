// A binary search with no branch to mispredict, on many values at a time so that their cache
// misses overlap. Every value takes the same number of steps.

#include "kernels/parallel.h"
#include "kernels/simd/entry_points.h"
#include "kernels/simd/loops.h"
#include "kernels/simd/vec.h"

namespace softnpu::kernels::SOFTNPU_ISA {
namespace {

constexpr Index kBatch = 128;
constexpr Index kValuesPerItem = 32 * kBatch;
// Up to this many boundaries, comparing with each beats fetching a few by index.
constexpr Index kFewBoundaries = 3 * kLanes;

// Written so that a NaN value comes after every boundary.
template <bool kRight, typename T>
auto comes_before(T boundary, T value) {
  if constexpr (kRight) {
    return !(boundary > value);
  } else {
    return !(boundary >= value);
  }
}

template <bool kRight, typename T>
void search_batch(const T* boundaries, Index count, const T* values, std::int32_t* places) {
  for (Index at = 0; at < kBatch; ++at) places[at] = 0;
  if (count <= kFewBoundaries) {
    for (Index boundary = 0; boundary < count; ++boundary) {
      for (Index at = 0; at < kBatch; ++at) {
        places[at] += comes_before<kRight>(boundaries[boundary], values[at]);
      }
    }
    return;
  }
  for (auto remaining = static_cast<std::int32_t>(count); remaining > 0;) {
    const std::int32_t half = (remaining + 1) / 2;
    const T* probes = boundaries + half - 1;
    remaining -= half;
    if constexpr (std::is_same_v<T, float>) {
      for (Index at = 0; at < kBatch; at += kLanes) {
        Ints place;
        std::memcpy(&place, places + at, sizeof place);
        place += comes_before<kRight>(gather(probes, place), load(values + at)) & half;
        std::memcpy(places + at, &place, sizeof place);
      }
    } else {
      for (Index at = 0; at < kBatch; ++at) {
        places[at] += half * comes_before<kRight>(probes[places[at]], values[at]);
      }
    }
  }
}

template <typename Out>
void write_places(const std::int32_t* places, Index count, Out* out) {
  for (Index at = 0; at < count; ++at) out[at] = places[at];
}

template <typename T>
void search_all(const Bucketize& search) {
  const auto* boundaries = static_cast<const T*>(search.boundaries);
  const auto search_item = [&](Index item) {
    const Index end = min(search.count, (item + 1) * kValuesPerItem);
    for (Index first = item * kValuesPerItem; first < end; first += kBatch) {
      const Index count = min(kBatch, end - first);
      alignas(64) T values[kBatch];
      alignas(64) std::int32_t places[kBatch];
      for (Index at = 0; at < count; ++at)
        values[at] = static_cast<const T*>(search.values)[first + at];
      for (Index at = count; at < kBatch; ++at) values[at] = 0;
      (search.right ? search_batch<true, T>
                    : search_batch<false, T>)(boundaries, search.boundary_count, values, places);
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
