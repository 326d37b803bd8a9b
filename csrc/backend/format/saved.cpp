// A loaded storage gets its bytes and its metadata in an order that depends on the container:
//
//   a zip file      the bytes, then the metadata
//   a pickle        the bytes, read as a legacy file, then the metadata
//   a legacy file   the metadata, then the bytes
//
// Early releases put the physical bytes into the last two. Their metadata lacks kLogicalKey, and
// such bytes must not be packed a second time. LoadStep carries what the first step saw to the
// second.

#include "backend/format/saved.h"

#include <ATen/EmptyTensor.h>
#include <c10/util/safe_numerics.h>
#include <c10/util/strides.h>
#include <torch/csrc/jit/serialization/pickler_helper.h>

#include <bit>
#include <charconv>

#include "backend/format/relayout.h"
#include "backend/handles.h"

namespace softnpu {
namespace {

// PyTorch's metadata maps text to booleans, so each value is appended to its key.
using Metadata = std::unordered_map<std::string, bool>;

constexpr std::string_view kFormatKey = "npu_format_/";
constexpr std::string_view kSizesKey = "base_sizes_/";
constexpr std::string_view kTileKey = "softnpu_tile_/";  // Layout::item_bytes, then Layout::run.
constexpr const char* kLogicalKey = "softnpu_logical_bytes";

constexpr const char* kDamaged = "The saved tensor's layout is damaged: ";

// Upstream's reader drops a number that no slash follows.
std::string text_of(at::IntArrayRef numbers) {
  std::string text;
  for (const std::int64_t number : numbers) text += concat(number, "/");
  return text;
}

void save(const at::Tensor& tensor, Metadata& metadata) {
  if (!has_private_format(tensor)) return;
  const Layout layout = layout_of(tensor);
  metadata[concat(kFormatKey, name_of(layout.format))] = true;
  metadata[concat(kSizesKey, text_of(layout.sizes))] = true;
  // Only upstream reads these three.
  metadata[concat("base_strides_/", text_of(c10::contiguous_strides(layout.sizes)))] = true;
  metadata[concat("storage_sizes_/", text_of(layout.sizes))] = true;
  metadata[concat("origin_format_/", name_of(base_of(layout.format)))] = true;
  metadata[concat(kTileKey, layout.item_bytes, "/", layout.run)] = true;
  metadata[kLogicalKey] = true;
}

std::optional<std::string> value_of(const Metadata& metadata, std::string_view key) {
  for (const auto& [text, present] : metadata) {
    if (text.starts_with(key)) return text.substr(key.size());
  }
  return std::nullopt;
}

// Parses "20/30/". Early releases wrote no last slash.
at::DimVector numbers_in(const std::string& text) {
  at::DimVector numbers;
  const char* const end = text.data() + text.size();
  for (const char* next = text.data(); next != end;) {
    std::int64_t& number = numbers.emplace_back();
    const auto [stop, error] = std::from_chars(next, end, number);
    TORCH_CHECK(error == std::errc{} && number >= 0 && (stop == end || *stop == '/'), kDamaged, "'",
                text, "' is not a list of sizes.");
    next = stop == end ? end : stop + 1;
  }
  return numbers;
}

bool is_power_of_two_up_to(std::int64_t number, std::int64_t limit) {
  return number <= limit && std::has_single_bit(static_cast<std::uint64_t>(number));
}

// Checks every number against the storage before it is used to address memory. Files from upstream
// have no `tile`, and their storages may lack room for the padding.
Layout saved_layout(const at::Tensor& tensor, Format format, at::IntArrayRef sizes,
                    const std::optional<std::string>& tile) {
  const at::DimVector numbers = tile ? numbers_in(*tile) : at::DimVector{tensor.element_size(), 0};
  TORCH_CHECK(!tile || (numbers.size() == 2 && is_power_of_two_up_to(numbers[0], 16) &&
                        (format != Format::kFractalNZ || is_power_of_two_up_to(numbers[1], 32))),
              kDamaged, "'", *tile, "' is not an element size and a tile width.");
  const Layout layout = Layout::of(format, sizes, numbers[0], numbers[1]);
  const std::size_t stored = tensor.storage().nbytes();
  std::uint64_t elements = 0;
  TORCH_CHECK(!c10::safe_multiplies_u64(sizes, &elements) &&
                  elements <= stored / layout.item_bytes && (elements > 0 || stored == 0) &&
                  (!tile || layout.physical_bytes() == stored),
              kDamaged, "shape ", sizes, " in ", name_of(format), " does not match a storage of ",
              stored, " bytes.");
  // Only a flat view of the whole storage may reach into the padding.
  const std::size_t reach = at::detail::computeStorageNbytes(
      tensor.sizes(), tensor.strides(), tensor.itemsize(), tensor.storage_offset());
  TORCH_CHECK(reach <= layout.logical_bytes() || (tensor.dim() == 1 && tensor.nbytes() == stored),
              kDamaged, "shape ", sizes, " does not hold a tensor of shape ", tensor.sizes(), ".");
  return layout;
}

void load(const at::Tensor& tensor, Metadata& metadata) {
  const auto name = value_of(metadata, kFormatKey);
  const auto sizes = value_of(metadata, kSizesKey);
  if (!name || !sizes || !is_private(format_named(*name))) return;
  c10::StorageImpl& storage = *tensor.storage().unsafeGetStorageImpl();
  LoadStep* step = load_step_in(storage);
  if (step == nullptr) return;  // A fake tensor has no device storage.
  const auto tile = value_of(metadata, kTileKey);
  const Layout layout = saved_layout(tensor, format_named(*name), numbers_in(*sizes), tile);
  // Another tensor on the same storage may have restored the layout already.
  if (has_private_format(tensor)) return;

  const bool is_old = tile && !metadata.contains(kLogicalKey);
  if (is_old && *step == LoadStep::kReadFromLegacyFile) {
    *layout_in(storage) = layout;
  } else {
    relay_in_place(storage, layout);
  }
  *step = is_old ? LoadStep::kGivenOldMetadata : LoadStep::kNone;
}

}  // namespace

void install_saved_formats() {
  torch::jit::TensorBackendMetaRegistry(kNpu, &save, &load);
}

void finish_legacy_read(const c10::Storage& storage) {
  c10::StorageImpl& impl = *storage.unsafeGetStorageImpl();
  Layout* layout = layout_in(impl);
  if (layout == nullptr) return;
  const LoadStep earlier = std::exchange(*load_step_in(impl), LoadStep::kReadFromLegacyFile);
  if (layout->is_packed() && earlier != LoadStep::kGivenOldMetadata)
    relay_in_place(impl, std::exchange(*layout, {}));
}

}  // namespace softnpu
