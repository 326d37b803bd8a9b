#include "kernels/parallel.h"

#include <omp.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <exception>
#include <vector>

namespace softnpu::kernels {
namespace {

// Fewer multiply-adds than this take no longer than waking a thread does.
constexpr Index kWorkPerThread = Index{1} << 15;
// Larger scratch buffers go back to the system after use.
constexpr std::size_t kLargestKeptLines = std::size_t{1} << 16;

struct alignas(64) CacheLine {
  std::array<float, 16> floats;
};

struct ScratchStack {
  std::vector<std::vector<CacheLine>> buffers;
  std::size_t depth = 0;
};

thread_local ScratchStack scratch_stack;

}  // namespace

int threads_for(Index work) {
  return static_cast<int>(std::clamp<Index>(work / kWorkPerThread, 1, omp_get_max_threads()));
}

void parallel_for(Index items, int threads, void (*run)(const void*, Index), const void* context) {
  if (items <= 1 || threads <= 1) {
    for (Index item = 0; item < items; ++item) run(context, item);
    return;
  }
  const Index chunk = std::max<Index>(1, items / (Index{threads} * 64));
  std::exception_ptr failure;
  // Always start the whole team, since OpenMP ends and restarts threads when its size changes.
#pragma omp parallel for schedule(dynamic, chunk)
  for (Index item = 0; item < items; ++item) {
    try {
      run(context, item);
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

Scratch::Scratch(Index floats) {
  ScratchStack& stack = scratch_stack;
  if (stack.depth == stack.buffers.size()) stack.buffers.emplace_back();
  std::vector<CacheLine>& buffer = stack.buffers[stack.depth];
  const std::size_t lines = static_cast<std::size_t>(floats) / 16 + 1;
  if (buffer.size() < lines) buffer = std::vector<CacheLine>(lines);
  data_ = buffer.front().floats.data();
  ++stack.depth;
}

Scratch::~Scratch() {
  ScratchStack& stack = scratch_stack;
  std::vector<CacheLine>& buffer = stack.buffers[--stack.depth];
  if (buffer.size() > kLargestKeptLines) buffer = std::vector<CacheLine>();
}

}  // namespace softnpu::kernels
