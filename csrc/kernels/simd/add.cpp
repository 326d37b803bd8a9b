#include "kernels/simd/elements.h"
#include "kernels/simd/entry_points.h"

namespace softnpu::kernels::SOFTNPU_ISA {
namespace {

template <typename T>
struct Run {
  Run(const Add& run, int position)
      : data(reinterpret_cast<T*>(run.data[position])),
        stride(run.strides[position] / Index{sizeof(T)}) {}

  T* data;
  Index stride;
};

template <typename T>
void add_floats(const Add& run) {
  const Run<T> out(run, 0), left(run, 1), right(run, 2);
  const auto read = [count = run.count](Run<T> source, Index at) __attribute__((always_inline)) {
    return source.stride == 0 ? broadcast(load(source.data, 1)[0])
                              : load(source.data + at * source.stride, count - at, source.stride);
  };
  for (Index at = 0, count = run.count; at < count; at += kLanes) {
    store(out.data + at * out.stride, read(left, at) + read(right, at), count - at, out.stride);
  }
}

// The compiler vectorises the loop wherever the strides are constants.
template <typename T>
void add_integers(const Add& run) {
  const Run<T> out(run, 0), left(run, 1), right(run, 2);
  const auto loop = [ =, count = run.count ](Index out_step, Index left_step, Index right_step)
      __attribute__((always_inline)) {
    for (Index at = 0; at < count; ++at)
      out.data[at * out_step] = left.data[at * left_step] + right.data[at * right_step];
  };
  if (out.stride == 1 && left.stride == 1 && right.stride == 1) return loop(1, 1, 1);
  if (out.stride == 1 && left.stride == 1 && right.stride == 0) return loop(1, 1, 0);
  if (out.stride == 1 && left.stride == 0 && right.stride == 1) return loop(1, 0, 1);
  loop(out.stride, left.stride, right.stride);
}

}  // namespace

void add(const Add& run) {
  switch (run.integer_bytes) {
    case 1:
      return add_integers<std::uint8_t>(run);
    case 2:
      return add_integers<std::uint16_t>(run);
    case 4:
      return add_integers<std::uint32_t>(run);
    case 8:
      return add_integers<std::uint64_t>(run);
    default:
      with_floats(run.element, nullptr, [&]<typename T>(T* /*type*/) { add_floats<T>(run); });
  }
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
