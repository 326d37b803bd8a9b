// Kernels that work a row at a time, in float32, and round once.
#pragma once

#include "kernels/element.h"

namespace softnpu::kernels {

// Contiguous rows along three axes. Strides count elements; 0 repeats.
struct Rows {
  void* data = nullptr;  // Null if the tensor is absent.
  Index strides[3] = {};
};

// The element type and sizes that all the Rows of one call share.
struct RowSpace {
  Element element = Element::kFloat16;
  Index sizes[3] = {1, 1, 1};
  Index columns = 0;
};

// x = input + addend, rounded; out = x * rstd * (gamma + gamma_offset).
struct RmsNorm {
  RowSpace space;
  Rows input;
  Rows addend;
  Rows sum;  // Receives x, if there is an addend.
  void* gamma = nullptr;
  Element gamma_element = Element::kFloat16;
  float gamma_offset = 0;
  float epsilon = 0;
  Rows out;
  float* rstd = nullptr;  // One for each row.
};

// out = silu(gate) * value.
struct Swiglu {
  RowSpace space;
  Rows gate;
  Rows value;
  Rows out;
};

// GELU in its form with tanh, on contiguous elements. `out` may be `input`.
struct Gelu {
  Element element = Element::kFloat16;
  Index count = 0;
  const void* input = nullptr;
  void* out = nullptr;
};

// out = input * cos + turned(input) * sin, where each pair (a, b) turns into (-b, a). `out` may be
// `input`.
struct Rotary {
  RowSpace space;
  Rows input;
  Rows cos;
  Rows sin;
  Rows out;
  bool interleaved = false;  // Pairs are neighbours, not half a row apart.
};

// scale = max |input * smooth| / limit for each row; out = round(input * smooth / scale), in int8.
struct QuantizeRows {
  RowSpace space;
  Rows input;
  Rows smooth;
  float limit = 127;
  Rows out;
  float* scales = nullptr;
};

void rms_norm(const RmsNorm& norm);
void swiglu(const Swiglu& activation);
void gelu(const Gelu& activation);
void rotate(const Rotary& rotary);
void quantize_rows(const QuantizeRows& quantize);

}  // namespace softnpu::kernels
