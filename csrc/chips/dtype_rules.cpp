// The dtypes that are missing from the documented list of an ATen operator.

#include <algorithm>

#include "chips/rule.h"

namespace softnpu::chips {
namespace {

struct UndocumentedDtypes {
  std::string_view operation;
  Dtypes dtypes;
};

constexpr Dtypes kFloat64{Dtype::kFloat64};

// clang-format off
constexpr auto kUndocumentedDtypes = std::to_array<UndocumentedDtypes>({
    {"aten::abs",                 kComplex},
    {"aten::acos",                kFloat64 | kComplex},
    {"aten::adaptive_avg_pool3d", kFloat64 | kComplex},
    {"aten::add",                 kComplex},
    {"aten::addbmm",              kFloat64 | kComplex},
    {"aten::addcdiv",             kFloat64 | kComplex},
    {"aten::addcmul",             kComplex},
    {"aten::addmm",               kFloat64 | kComplex},
    {"aten::addmv",               kFloat64 | kComplex},
    {"aten::addr",                kFloat64 | kComplex},
    {"aten::all",                 kComplex},
    {"aten::amin",                kFloat64 | kComplex},
    {"aten::aminmax",             kFloat64 | kComplex},
    {"aten::angle",               kFloat64},
    {"aten::any",                 kComplex},
    {"aten::arange",              kComplex},
    {"aten::argmin",              kFloat64 | kComplex},
    {"aten::asin",                kComplex},
    {"aten::asinh",               kFloat64},
    {"aten::atan",                kComplex},
    {"aten::atan2",               kFloat64 | kComplex},
    {"aten::atanh",               kFloat64},
    {"aten::avg_pool2d",          kFloat64 | kComplex},
    {"aten::baddbmm",             kFloat64 | kComplex},
    {"aten::binary_cross_entropy",kFloat64 | kComplex},
    {"aten::bincount",            kFloat64 | kComplex},
    {"aten::bmm",                 kFloat64 | kComplex},
    {"aten::bucketize",           kFloat64 | kComplex},
    {"aten::cat",                 kComplex},
    {"aten::ceil",                kFloat64 | kComplex},
    {"aten::cholesky",            kFloat64 | kComplex},
    {"aten::clamp",               kFloat64 | kComplex},
    {"aten::copysign",            kFloat64 | kComplex},
    {"aten::count_nonzero",       kFloat64},
    {"aten::cumprod",             kComplex},
    {"aten::cumsum",              kFloat64},
    {"aten::div",                 kFloat64 | kComplex},
    {"aten::dot",                 kFloat64 | kComplex},
    {"aten::eq",                  kFloat64},
    {"aten::equal",               kComplex},
    {"aten::erfc",                kFloat64 | kComplex},
    {"aten::erfinv",              kFloat64 | kComplex},
    {"aten::exp2",                kFloat64 | kComplex},
    {"aten::expm1",               kComplex},
    {"aten::flip",                kFloat64},
    {"aten::floor_divide",        kFloat64 | kComplex},
    {"aten::fmod",                kFloat64 | kComplex},
    {"aten::gather",              kFloat64},
    {"aten::gelu",                kFloat64 | kComplex},
    {"aten::gt",                  kFloat64 | kComplex},
    {"aten::hardshrink",          kFloat64 | kComplex},
    {"aten::hardsigmoid",         kFloat64 | kComplex},
    {"aten::hardswish",           kFloat64 | kComplex},
    {"aten::histc",               kFloat64 | kComplex},
    {"aten::index_add",           kFloat64 | kComplex},
    {"aten::index_copy",          kFloat64 | kComplex},
    {"aten::index_select",        kFloat64 | kComplex},
    {"aten::isneginf",            kFloat64 | kComplex},
    {"aten::isposinf",            kFloat64 | kComplex},
    {"aten::kthvalue",            kFloat64 | kComplex},
    {"aten::le",                  kFloat64 | kComplex},
    {"aten::lerp",                kFloat64 | kComplex},
    {"aten::log1p",               kFloat64 | kComplex},
    {"aten::logical_and",         kFloat64},
    {"aten::logical_not",         kFloat64 | kComplex},
    {"aten::logical_or",          kFloat64},
    {"aten::logical_xor",         kFloat64},
    {"aten::logit",               kFloat64 | kComplex},
    {"aten::lt",                  kFloat64 | kComplex},
    {"aten::masked_select",       kFloat64 | kComplex},
    {"aten::max",                 kFloat64 | kComplex},
    {"aten::maximum",             kFloat64 | kComplex},
    {"aten::mean",                kFloat64},
    {"aten::median",              kFloat64 | kComplex},
    {"aten::min",                 kFloat64 | kComplex},
    {"aten::minimum",             kFloat64 | kComplex},
    {"aten::mish",                kFloat64 | kComplex},
    {"aten::mm",                  kFloat64 | kComplex},
    {"aten::mse_loss",            kFloat64 | kComplex},
    {"aten::mul",                 kFloat64},
    {"aten::multinomial",         kFloat64 | kComplex},
    {"aten::nan_to_num",          kFloat64 | kComplex},
    {"aten::nansum",              kFloat64 | kComplex},
    {"aten::ne",                  kFloat64},
    {"aten::neg",                 kFloat64},
    {"aten::nonzero",             kFloat64 | kComplex},
    {"aten::norm",                kFloat64 | kComplex},
    {"aten::normal",              kFloat64 | kComplex},
    {"aten::pixel_unshuffle",     kComplex},
    {"aten::polar",               kFloat64},
    {"aten::pow",                 kComplex},
    {"aten::prod",                kFloat64},
    {"aten::reciprocal",          kFloat64},
    {"aten::relu",                kFloat64 | kComplex},
    {"aten::remainder",           kFloat64 | kComplex},
    {"aten::roll",                kFloat64 | kComplex},
    {"aten::rsqrt",               kFloat64},
    {"aten::sgn",                 kFloat64},
    {"aten::sigmoid",             kFloat64},
    {"aten::sign",                kFloat64 | kComplex},
    {"aten::silu",                kFloat64 | kComplex},
    {"aten::sin",                 kFloat64},
    {"aten::sinh",                kComplex},
    {"aten::smooth_l1_loss",      kFloat64 | kComplex},
    {"aten::softplus",            kFloat64 | kComplex},
    {"aten::softshrink",          kFloat64 | kComplex},
    {"aten::sort",                kFloat64 | kComplex},
    {"aten::sqrt",                kComplex},
    {"aten::sub",                 kComplex},
    {"aten::sum",                 kComplex},
    {"aten::take",                kFloat64 | kComplex},
    {"aten::tanh",                kFloat64 | kComplex},
    {"aten::threshold",           kFloat64 | kComplex},
    {"aten::tril",                kFloat64 | kComplex},
    {"aten::triu",                kFloat64 | kComplex},
    {"aten::trunc",               kFloat64 | kComplex},
    {"aten::var",                 kFloat64 | kComplex},
    {"aten::vdot",                kFloat64 | kComplex},
    {"aten::where",               kComplex},
    {"aten::xlogy",               kFloat64 | kComplex},
});
// clang-format on

constexpr Rule rule_for(const UndocumentedDtypes& row) {
  return {.name = "undocumented-dtype",
          .operators = {row.operation},
          .chips = ~Families{k950},  // The lists do not cover it.
          .when = {.dtypes = row.dtypes},
          .level = Level::kDocumented,
          .message = "{operator} is not documented for {dtype}.",
          .source = "Ascend/pytorch, docs/zh/api/native_api/pytorch_2-13-0"};
}

constexpr auto kRules = [] {
  std::array<Rule, kUndocumentedDtypes.size()> rules;
  std::ranges::transform(kUndocumentedDtypes, rules.begin(), rule_for);
  return rules;
}();

}  // namespace

std::span<const Rule> dtype_rules() {
  return kRules;
}

}  // namespace softnpu::chips
