#include "triton/math_functions.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <stdexcept>
#include <string>

#include "kernels/lanes.h"

namespace softnpu::triton {
namespace {

using kernels::Index;

// Winitzki's approximation, and then Newton's method on the tail, which keeps its digits near 1.
double inverse_erf(double y) {
  if (std::abs(y) >= 1) return std::abs(y) == 1 ? y * HUGE_VAL : NAN;
  constexpr double kShape = 0.147;
  const double log_tails = std::log1p(-y * y);
  const double middle = 2 / (std::numbers::pi * kShape) + log_tails / 2;
  double x = std::sqrt(std::sqrt(middle * middle - log_tails / kShape) - middle);
  for (int round = 0; round < 4; ++round) {
    const double excess = x < 1 ? std::erf(x) - std::abs(y) : 1 - std::abs(y) - std::erfc(x);
    x -= excess * std::exp(x * x) / (2 * std::numbers::inv_sqrtpi);
  }
  return std::copysign(x, y);
}

// The sum of (x^2 / 4)^k / (k!)^2. Its terms are all positive.
double bessel_i0(double x) {
  double sum = 1;
  double term = 1;
  for (int k = 1; term > sum * 1e-17; ++k) {
    term *= x * x / (4.0 * k * k);
    sum += term;
  }
  return sum;
}

double log_gamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);  // std::lgamma writes a global.
}

template <double (*kFunction)(double)>
double of_one(double x, double /*y*/, double /*z*/) {
  return kFunction(x);
}

template <double (*kFunction)(double, double)>
double of_two(double x, double y, double /*z*/) {
  return kFunction(x, y);
}

template <kernels::Base kBase>
void exponential_lanes(const float* source, float* target, Index count) {
  kernels::exponentiate(kBase, source, target, count);
}

template <float (*kFunction)(float)>
void each_lane(const float* source, float* target, Index count) {
#pragma omp simd
  for (Index lane = 0; lane < count; ++lane) target[lane] = kFunction(source[lane]);
}

const MathFunction kMathFunctions[] = {
    {"abs", of_one<fabs>, each_lane<fabsf>},
    {"acos", of_one<acos>},
    {"acosh", of_one<acosh>},
    {"asin", of_one<asin>},
    {"asinh", of_one<asinh>},
    {"atan", of_one<atan>},
    {"atan2", of_two<atan2>},
    {"atanh", of_one<atanh>},
    {"ceil", of_one<ceil>},
    {"copysign", of_two<copysign>},
    {"cos", of_one<cos>},
    {"cosh", of_one<cosh>},
    {"cyl_bessel_i0", of_one<bessel_i0>},
    {"erf", of_one<erf>},
    {"erfinv", of_one<inverse_erf>},
    {"exp", of_one<exp>, exponential_lanes<kernels::Base::kE>},
    {"exp2", of_one<exp2>, exponential_lanes<kernels::Base::kTwo>},
    {"expm1", of_one<expm1>},
    {"floor", of_one<floor>},
    {"fma", fma},
    {"gamma", of_one<tgamma>},
    {"hypot", of_two<hypot>},
    {"lgamma", of_one<log_gamma>},
    {"log", of_one<log>, each_lane<logf>},
    {"log10", of_one<log10>},
    {"log1p", of_one<log1p>},
    {"log2", of_one<log2>, each_lane<log2f>},
    {"logb", of_one<logb>},
    {"pow", of_two<pow>},
    {"rint", of_one<nearbyint>},
    {"round", of_one<round>},
    {"rsqrt", [](double x, double, double) { return 1 / std::sqrt(x); }},
    {"sin", of_one<sin>},
    {"sinh", of_one<sinh>},
    {"sqrt", of_one<sqrt>, each_lane<sqrtf>},
    {"tan", of_one<tan>},
    {"tanh", of_one<tanh>},
    {"trunc", of_one<trunc>},
};

}  // namespace

const MathFunction& math_function_named(std::string_view name) {
  const auto* found = std::ranges::find(kMathFunctions, name, &MathFunction::name);
  if (found == std::end(kMathFunctions))
    throw std::invalid_argument(
        std::string("softnpu does not implement the function ").append(name));
  return *found;
}

}  // namespace softnpu::triton
