// Source of the shapes: Ascend/pytorch, torch_npu/csrc/framework/{FormatHelper,InferFormat}.cpp.

#include "backend/format/layout.h"

#include <ATen/EmptyTensor.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <array>

#include "runtime/error.h"

namespace softnpu {
namespace {

using kernels::Index;
using kernels::Packing;

constexpr Index kTile = 16;

struct Row {
  Format format;
  std::string_view name;
  Format base;
  Index fixed_run = 0;
};

constexpr auto kFormats = std::to_array<Row>({
    {Format::kND, "ND", Format::kND},
    {Format::kNCHW, "NCHW", Format::kNCHW},
    {Format::kNHWC, "NHWC", Format::kNHWC},
    {Format::kNCDHW, "NCDHW", Format::kNCDHW},
    {Format::kFractalNZ, "FRACTAL_NZ", Format::kND},
    {Format::kNC1HWC0, "NC1HWC0", Format::kNCHW, kTile},
    {Format::kFractalZ, "FRACTAL_Z", Format::kNCHW, kTile},
    {Format::kNDHWC, "NDHWC", Format::kNCDHW},
    {Format::kNDC1HWC0, "NDC1HWC0", Format::kNCDHW, kTile},
    {Format::kFractalZ3D, "FRACTAL_Z_3D", Format::kNCDHW, kTile},
    {Format::kFractalNZ16, "FRACTAL_NZ_C0_16", Format::kND, 16},
    {Format::kFractalNZ32, "FRACTAL_NZ_C0_32", Format::kND, 32},
    {Format::kFractalNZ2, "FRACTAL_NZ_C0_2", Format::kND, 2},
    {Format::kFractalNZ4, "FRACTAL_NZ_C0_4", Format::kND, 4},
    {Format::kFractalNZ8, "FRACTAL_NZ_C0_8", Format::kND, 8},
});

const Row& row_numbered(std::int64_t number) {
  for (const Row& row : kFormats) {
    if (static_cast<std::int64_t>(row.format) == number) return row;
  }
  throw Error(ErrorCode::kBadParameter, "unknown format type: ", number,
              ". No storage can have that acl_format.");
}

const Row& row_of(Format format) {
  return row_numbered(static_cast<std::int64_t>(format));
}

// How many runs it takes to hold `count` elements.
Index runs_in(Index count, Index run) {
  return (count + run - 1) / run;
}

// [..., M, N] becomes [..., N / run, M, run].
Packing pack_matrices(const Layout& layout) {
  const at::IntArrayRef sizes = layout.sizes;
  const Index batches = c10::multiply_integers(sizes.slice(0, sizes.size() - 2));
  const Index rows = sizes[sizes.size() - 2];
  const Index columns = sizes.back();
  const Index strip = runs_in(rows, kTile) * kTile * layout.run;
  const Index matrix = runs_in(columns, layout.run) * strip;
  return {.element_bytes = layout.item_bytes,
          .channels = {columns, 1, strip},
          .run = layout.run,
          .others = {{{}, {batches, rows * columns, matrix}, {rows, columns, layout.run}}},
          .packed_elements = batches * matrix};
}

// [N, C, D, area] becomes [N, D, C / run, area, run], or for weights [D, C / run, area, N, run].
Packing pack_channels(const Layout& layout) {
  std::vector<Index> sizes(layout.sizes.begin(), layout.sizes.end());
  if (sizes.size() < 4) sizes.insert(sizes.begin(), 1);
  sizes.resize(std::max<std::size_t>(sizes.size(), 4), 1);
  if (base_of(layout.format) == Format::kNCHW) sizes.insert(sizes.begin() + 2, 1);
  const auto [count, channels, depth] = std::tie(sizes[0], sizes[1], sizes[2]);
  const Index area = c10::multiply_integers(at::IntArrayRef(sizes).slice(3));

  const bool weights = layout.format == Format::kFractalZ || layout.format == Format::kFractalZ3D;
  const Index pixel = (weights ? runs_in(count, kTile) * kTile : 1) * layout.run;
  const Index plane = runs_in(channels, layout.run) * area * pixel;
  return {.element_bytes = layout.item_bytes,
          .channels = {channels, depth * area, area * pixel},
          .run = layout.run,
          .others = {{{count, channels * depth * area, weights ? layout.run : depth * plane},
                      {depth, area, plane},
                      {area, 1, pixel}}},
          .packed_elements = (weights ? 1 : count) * depth * plane};
}

}  // namespace

Format format_numbered(std::int64_t number) {
  return row_numbered(number).format;
}

Format format_named(std::string_view name) {
  for (const Row& row : kFormats) {
    if (row.name == name) return row.format;
  }
  throw Error(ErrorCode::kBadParameter, "unknown format type: ", name, ".");
}

std::string_view name_of(Format format) {
  return row_of(format).name;
}

Format base_of(Format format) {
  return row_of(format).base;
}

bool is_private(Format format) {
  return format != Format::kUnset && base_of(format) != format;
}

bool is_nz(Format format) {
  return is_private(format) && base_of(format) == Format::kND;
}

Format format_at_rank(Format wanted, std::size_t rank) {
  if (wanted == Format::kUnset) wanted = rank == 5 ? Format::kNCDHW : Format::kND;
  if (rank == 4 && (wanted == Format::kND || wanted == Format::kNCDHW)) return Format::kNCHW;
  if (rank != 4 && wanted == Format::kNCHW) return Format::kND;
  return rank == 0 || (rank == 1 && is_nz(wanted)) ? Format::kND : wanted;
}

Layout Layout::of(Format format, at::IntArrayRef sizes, std::int64_t item_bytes, std::int64_t run) {
  Layout layout{.format = format, .sizes = at::DimVector(sizes), .item_bytes = item_bytes};
  if (!is_private(format)) return layout;
  if (is_nz(format) ? sizes.size() < 2 : base_of(format) == Format::kNCDHW && sizes.size() != 5) {
    throw Error(ErrorCode::kBadParameter, "A tensor of shape ", sizes, " cannot convert to ",
                name_of(format), ", which needs ", is_nz(format) ? "2 or more" : "5",
                " dimensions.");
  }
  layout.run = row_of(format).fixed_run;
  if (format == Format::kNDHWC) layout.run = std::max<Index>(sizes[1], 1);
  if (format == Format::kFractalNZ) layout.run = run > 0 ? run : item_bytes == 1 ? 32 : kTile;
  return layout;
}

bool Layout::is_packed() const {
  if (run == 0) return false;
  return !is_nz(format) || sizes.back() != run || sizes[sizes.size() - 2] % kTile != 0;
}

Packing Layout::packing() const {
  return is_nz(format) ? pack_matrices(*this) : pack_channels(*this);
}

std::size_t Layout::logical_bytes() const {
  return at::detail::computeStorageNbytesContiguous(sizes, static_cast<std::size_t>(item_bytes));
}

std::size_t Layout::physical_bytes() const {
  // Padding a huge size could overflow. It cannot be allocated anyway, so leave it unpadded.
  if (const std::size_t bytes = logical_bytes(); !is_packed() || bytes >> 52 != 0) return bytes;
  return static_cast<std::size_t>(packing().packed_elements * item_bytes);
}

}  // namespace softnpu
