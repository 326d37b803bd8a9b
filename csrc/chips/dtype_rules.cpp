// The dtypes that are missing from the documented list of an ATen operator.

#include <algorithm>

#include "chips/rule.h"

namespace softnpu::chips {
namespace {

struct UndocumentedDtypes {
  std::string_view operation;
  Dtypes dtypes;
};

constexpr Dtypes kDouble{Dtype::kFloat64};

// clang-format off
constexpr auto kUndocumentedDtypes = std::to_array<UndocumentedDtypes>({
    {"aten::abs",                 kComplex},
    {"aten::acos",                kDouble | kComplex},
    {"aten::adaptive_avg_pool3d", kDouble | kComplex},
    {"aten::add",                 kComplex},
    {"aten::addbmm",              kDouble | kComplex},
    {"aten::addcdiv",             kDouble | kComplex},
    {"aten::addcmul",             kComplex},
    {"aten::addmm",               kDouble | kComplex},
    {"aten::addmv",               kDouble | kComplex},
    {"aten::addr",                kDouble | kComplex},
    {"aten::all",                 kComplex},
    {"aten::amin",                kDouble | kComplex},
    {"aten::aminmax",             kDouble | kComplex},
    {"aten::angle",               kDouble},
    {"aten::any",                 kComplex},
    {"aten::arange",              kComplex},
    {"aten::argmin",              kDouble | kComplex},
    {"aten::asin",                kComplex},
    {"aten::asinh",               kDouble},
    {"aten::atan",                kComplex},
    {"aten::atan2",               kDouble | kComplex},
    {"aten::atanh",               kDouble},
    {"aten::avg_pool2d",          kDouble | kComplex},
    {"aten::baddbmm",             kDouble | kComplex},
    {"aten::binary_cross_entropy",kDouble | kComplex},
    {"aten::bincount",            kDouble | kComplex},
    {"aten::bmm",                 kDouble | kComplex},
    {"aten::bucketize",           kDouble | kComplex},
    {"aten::cat",                 kComplex},
    {"aten::ceil",                kDouble | kComplex},
    {"aten::cholesky",            kDouble | kComplex},
    {"aten::clamp",               kDouble | kComplex},
    {"aten::copysign",            kDouble | kComplex},
    {"aten::count_nonzero",       kDouble},
    {"aten::cumprod",             kComplex},
    {"aten::cumsum",              kDouble},
    {"aten::div",                 kDouble | kComplex},
    {"aten::dot",                 kDouble | kComplex},
    {"aten::eq",                  kDouble},
    {"aten::equal",               kComplex},
    {"aten::erfc",                kDouble | kComplex},
    {"aten::erfinv",              kDouble | kComplex},
    {"aten::exp2",                kDouble | kComplex},
    {"aten::expm1",               kComplex},
    {"aten::flip",                kDouble},
    {"aten::floor_divide",        kDouble | kComplex},
    {"aten::fmod",                kDouble | kComplex},
    {"aten::gather",              kDouble},
    {"aten::gelu",                kDouble | kComplex},
    {"aten::gt",                  kDouble | kComplex},
    {"aten::hardshrink",          kDouble | kComplex},
    {"aten::hardsigmoid",         kDouble | kComplex},
    {"aten::hardswish",           kDouble | kComplex},
    {"aten::histc",               kDouble | kComplex},
    {"aten::index_add",           kDouble | kComplex},
    {"aten::index_copy",          kDouble | kComplex},
    {"aten::index_select",        kDouble | kComplex},
    {"aten::isneginf",            kDouble | kComplex},
    {"aten::isposinf",            kDouble | kComplex},
    {"aten::kthvalue",            kDouble | kComplex},
    {"aten::le",                  kDouble | kComplex},
    {"aten::lerp",                kDouble | kComplex},
    {"aten::log1p",               kDouble | kComplex},
    {"aten::logical_and",         kDouble},
    {"aten::logical_not",         kDouble | kComplex},
    {"aten::logical_or",          kDouble},
    {"aten::logical_xor",         kDouble},
    {"aten::logit",               kDouble | kComplex},
    {"aten::lt",                  kDouble | kComplex},
    {"aten::masked_select",       kDouble | kComplex},
    {"aten::max",                 kDouble | kComplex},
    {"aten::maximum",             kDouble | kComplex},
    {"aten::mean",                kDouble},
    {"aten::median",              kDouble | kComplex},
    {"aten::min",                 kDouble | kComplex},
    {"aten::minimum",             kDouble | kComplex},
    {"aten::mish",                kDouble | kComplex},
    {"aten::mm",                  kDouble | kComplex},
    {"aten::mse_loss",            kDouble | kComplex},
    {"aten::mul",                 kDouble},
    {"aten::multinomial",         kDouble | kComplex},
    {"aten::nan_to_num",          kDouble | kComplex},
    {"aten::nansum",              kDouble | kComplex},
    {"aten::ne",                  kDouble},
    {"aten::neg",                 kDouble},
    {"aten::nonzero",             kDouble | kComplex},
    {"aten::norm",                kDouble | kComplex},
    {"aten::normal",              kDouble | kComplex},
    {"aten::pixel_unshuffle",     kComplex},
    {"aten::polar",               kDouble},
    {"aten::pow",                 kComplex},
    {"aten::prod",                kDouble},
    {"aten::reciprocal",          kDouble},
    {"aten::relu",                kDouble | kComplex},
    {"aten::remainder",           kDouble | kComplex},
    {"aten::roll",                kDouble | kComplex},
    {"aten::rsqrt",               kDouble},
    {"aten::sgn",                 kDouble},
    {"aten::sigmoid",             kDouble},
    {"aten::sign",                kDouble | kComplex},
    {"aten::silu",                kDouble | kComplex},
    {"aten::sin",                 kDouble},
    {"aten::sinh",                kComplex},
    {"aten::smooth_l1_loss",      kDouble | kComplex},
    {"aten::softplus",            kDouble | kComplex},
    {"aten::softshrink",          kDouble | kComplex},
    {"aten::sort",                kDouble | kComplex},
    {"aten::sqrt",                kComplex},
    {"aten::sub",                 kComplex},
    {"aten::sum",                 kComplex},
    {"aten::take",                kDouble | kComplex},
    {"aten::tanh",                kDouble | kComplex},
    {"aten::threshold",           kDouble | kComplex},
    {"aten::tril",                kDouble | kComplex},
    {"aten::triu",                kDouble | kComplex},
    {"aten::trunc",               kDouble | kComplex},
    {"aten::var",                 kDouble | kComplex},
    {"aten::vdot",                kDouble | kComplex},
    {"aten::where",               kComplex},
    {"aten::xlogy",               kDouble | kComplex},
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

constexpr auto kDtypeRules = [] {
  std::array<Rule, kUndocumentedDtypes.size()> rules;
  std::ranges::transform(kUndocumentedDtypes, rules.begin(), rule_for);
  return rules;
}();

}  // namespace

std::span<const Rule> dtype_rules() {
  return kDtypeRules;
}

}  // namespace softnpu::chips
