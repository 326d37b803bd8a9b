// Threads and scratch memory for kernels. The threads are OpenMP's, which PyTorch shares, so
// torch.set_num_threads governs them.
//
// This is compiled for the baseline CPU only. Per-ISA code must get its containers from here: of a
// standard template instantiated both there and elsewhere, the linker could keep the AVX-512 copy.
#pragma once

#include "kernels/element.h"

namespace softnpu::kernels {

// How many threads are worth waking for about this many multiply-adds.
int threads_for(Index work);

void parallel_for(Index items, int threads, void (*run)(const void* context, Index item),
                  const void* context);

// Calls body(item) for each of [0, items), handing items out as threads become free.
template <typename Body>
void parallel_for(Index items, int threads, const Body& body) {
  parallel_for(
      items, threads,
      [](const void* context, Index item) { (*static_cast<const Body*>(context))(item); }, &body);
}

// Cache-line-aligned floats from a per-thread stack that is kept between kernels. They start with
// arbitrary values. Lifetimes must nest.
class Scratch {
 public:
  explicit Scratch(Index floats);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  float* get() const { return data_; }

 private:
  float* data_;
};

}  // namespace softnpu::kernels
