#include "backend/dry_run.h"

#include <ATen/ops/arange.h>

#include <algorithm>

#include "backend/checking.h"
#include "backend/warnings.h"
#include "runtime/findings.h"

namespace softnpu {
namespace {

// More would take time in proportion. They stay zeros, which are in range too.
constexpr std::int64_t kMostTurns = std::int64_t{1} << 23;

void log_made_up(std::string_view kind, std::string_view operation, std::string_view what) {
  if (!are_findings_logged()) return;
  log_finding({.kind = kind,
               .operation = operation,
               .message = concat(operation, ": ", what, " that the dry run did not compute."),
               .site = user_site()});
}

}  // namespace

bool holds_made_up_data(const at::Tensor& tensor) {
  DryRun* dry_run = Runtime::get().scheduler().dry_run();
  return dry_run != nullptr && tensor.is_privateuseone() && tensor.numel() > 0 &&
         dry_run->is_made_up(access_to(tensor, Access::Mode::kRead));
}

void log_made_up_value(std::string_view operation) {
  log_made_up("skipped-value", operation, "the host reads a value");
}

void log_made_up_shape(std::string_view operation) {
  log_made_up("skipped-shape", operation, "a shape depends on values");
}

void report_made_up_copy() {
  log_made_up_value("aten::copy_");
  const Site* site = user_site();
  warn_once(concat("This dry run skipped the work behind a tensor that ",
                   site != nullptr ? site->user : "the program",
                   " copies to the host or saves. Its values mean nothing."));
}

void add_to_notes(DryRunNotes& notes, const at::Tensor& tensor) {
  const std::size_t bytes = tensor.numel() * tensor.itemsize();
  const at::ScalarType dtype = tensor.scalar_type();
  const bool is_index = dtype == at::kBool ||
                        (at::isIntegralType(dtype, /*includeBool=*/false) && tensor.itemsize() > 1);
  notes.largest_tensor_bytes = std::max(notes.largest_tensor_bytes, bytes);
  notes.total_bytes += bytes;
  notes.only_indices &= is_index;
}

void make_finite(const at::Tensor& values) {
  if (values.is_floating_point() && values.itemsize() > 1) values.nan_to_num_(0, 0, 0);
}

void fill_with_turns(const at::Tensor& indices, std::int64_t axis, std::int64_t choices) {
  if (indices.dim() == 0 || indices.numel() > kMostTurns || choices == 0) return;
  const at::Tensor runs = indices.movedim(axis, -1);
  runs.copy_(at::arange(runs.numel(), at::kLong).remainder_(choices).view(runs.sizes()));
}

}  // namespace softnpu
