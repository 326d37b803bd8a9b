#include "kernels/parallel.h"
#include "kernels/simd/elements.h"
#include "kernels/simd/entry_points.h"
#include "kernels/simd/loops.h"
#include "kernels/simd/math.h"

namespace softnpu::kernels::SOFTNPU_ISA {
namespace {

constexpr Index kElementsAnItem = 8192;

template <typename T>
struct Row {
  template <typename U = T>
  U* in(const Rows& rows) const {
    return static_cast<U*>(rows.data) + place[0] * rows.strides[0] + place[1] * rows.strides[1] +
           place[2] * rows.strides[2];
  }

  Index number;
  Index place[3];
};

template <typename Body>
void for_each_row(const RowSpace& space, const Body& body) {
  const Index rows = space.sizes[0] * space.sizes[1] * space.sizes[2];
  const Index step = max(1, kElementsAnItem / max(1, space.columns));
  with_floats(space.element, nullptr, [&]<typename T>(T* /*type*/) {
    parallel_for(divide_up(rows, step), threads_for(rows * space.columns * 2), [&](Index item) {
      for (Index row = item * step; row < min(rows, (item + 1) * step); ++row) {
        const Index outer = row / space.sizes[2];
        body(Row<T>{row, {outer / space.sizes[1], outer % space.sizes[1], row % space.sizes[2]}});
      }
    });
  });
}

// Calls body(column, count). Whole vectors get a constant count, so their loads check nothing.
template <typename Body>
[[gnu::always_inline]] inline void for_each_vector(Index columns, const Body& body) {
  Index column = 0;
  for (; column + kLanes <= columns; column += kLanes) body(column, kLanes);
  if (column < columns) body(column, columns - column);
}

}  // namespace

#define SOFTNPU_VECTOR(at, count) [&](Index at, Index count) __attribute__((always_inline))

void rms_norm(const RmsNorm& norm) {
  const Index columns = norm.space.columns;
  for_each_row(norm.space, [&]<typename T>(Row<T> row) {
    const T* x = row.in(norm.input);
    if (norm.addend.data != nullptr) {
      const T* addend = row.in(norm.addend);
      T* sum = row.in(norm.sum);
      for_each_vector(
          columns, SOFTNPU_VECTOR(at, count) {
            store(sum + at, load(x + at, count) + load(addend + at, count), count);
          });
      x = sum;
    }
    Vec squares{};
    for_each_vector(
        columns, SOFTNPU_VECTOR(at, count) {
          const Vec values = load(x + at, count);
          squares += values * values;
        });
    const float rstd =
        1 / __builtin_sqrtf(sum_lanes(squares) / static_cast<float>(columns) + norm.epsilon);
    norm.rstd[row.number] = rstd;
    T* out = row.in(norm.out);
    const float offset = norm.gamma_offset;
    with_floats(norm.gamma_element, norm.gamma, [&](const auto* gamma) {
      for_each_vector(
          columns, SOFTNPU_VECTOR(at, count) {
            store(out + at, load(x + at, count) * rstd * (load(gamma + at, count) + offset), count);
          });
    });
  });
}

void swiglu(const Swiglu& activation) {
  for_each_row(activation.space, [&]<typename T>(Row<T> row) {
    const T* gate = row.in(activation.gate);
    const T* value = row.in(activation.value);
    T* out = row.in(activation.out);
    for_each_vector(
        activation.space.columns, SOFTNPU_VECTOR(at, count) {
          const Vec x = load(gate + at, count);
          store(out + at, x * sigmoid(x) * load(value + at, count), count);
        });
  });
}

// (1 + tanh(u)) / 2 is sigmoid(2 u), which loses no digits for a negative u.
void gelu(const Gelu& activation) {
  constexpr Index kPiece = 8192;
  constexpr float kTwiceRootOfTwoOverPi = 1.59576912F;
  with_floats(activation.element, activation.out, [&]<typename T>(T* all_out) {
    parallel_for(
        divide_up(activation.count, kPiece), threads_for(activation.count), [&](Index piece) {
          const T* input = static_cast<const T*>(activation.input) + piece * kPiece;
          T* out = all_out + piece * kPiece;
          for_each_vector(
              min(kPiece, activation.count - piece * kPiece), SOFTNPU_VECTOR(at, count) {
                const Vec x = load(input + at, count);
                store(out + at, x * sigmoid(kTwiceRootOfTwoOverPi * (x + 0.044715F * x * x * x)),
                      count);
              });
        });
  });
}

void rotate(const Rotary& rotary) {
  const Index half = rotary.space.columns / 2;
  const Vec signs = (lane_numbers() & 1) == 0 ? broadcast(-1) : broadcast(1);
  for_each_row(rotary.space, [&]<typename T>(Row<T> row) {
    const T* x = row.in(rotary.input);
    const T* cos = row.in(rotary.cos);
    const T* sin = row.in(rotary.sin);
    T* out = row.in(rotary.out);
    const auto write = [&](Index at, Index count, Vec values, Vec turned)
        __attribute__((always_inline)) {
      store(out + at, values * load(cos + at, count) + turned * load(sin + at, count), count);
    };
    if (rotary.interleaved) {
      for_each_vector(
          2 * half, SOFTNPU_VECTOR(at, count) {
            const Vec values = load(x + at, count);
            write(at, count, values, signs * exchange<1>(values, LaneNumbers{}));
          });
    } else {
      for_each_vector(
          half, SOFTNPU_VECTOR(at, count) {
            const Vec first = load(x + at, count);
            const Vec second = load(x + half + at, count);
            write(at, count, first, -second);
            write(half + at, count, second, first);
          });
    }
  });
}

void quantize_rows(const QuantizeRows& quantize) {
  for_each_row(quantize.space, [&]<typename T>(Row<T> row) {
    const T* x = row.in(quantize.input);
    const T* smooth = quantize.smooth.data != nullptr ? row.in(quantize.smooth) : nullptr;
    const auto read = SOFTNPU_VECTOR(at, count) {
      return smooth != nullptr ? load(x + at, count) * load(smooth + at, count)
                               : load(x + at, count);
    };
    // Magnitudes order as their bits do, with NaN above all.
    Ints largest{};
    for_each_vector(
        quantize.space.columns, SOFTNPU_VECTOR(at, count) {
          const Ints magnitudes = bits_as<Ints>(read(at, count)) & 0x7fffffff;
          largest = magnitudes > largest ? magnitudes : largest;
        });
    std::int32_t top = 0;
    for (int lane = 0; lane < kLanes; ++lane) top = largest[lane] > top ? largest[lane] : top;
    const float scale = quantize.scales[row.number] = bits_as<float>(top) / quantize.limit;
    auto* out = row.template in<std::int8_t>(quantize.out);
    for_each_vector(
        quantize.space.columns,
        SOFTNPU_VECTOR(at, count) { store(out + at, read(at, count) / scale, count); });
  });
}

}  // namespace softnpu::kernels::SOFTNPU_ISA
