#include "backend/format/saved.h"

#include <torch/csrc/jit/serialization/pickler_helper.h>

#include <sstream>

#include "backend/format/relayout.h"
#include "backend/handles.h"

namespace softnpu {
namespace {

// Metadata maps text to booleans, so each value is spelt in its key.
using Metadata = std::unordered_map<std::string, bool>;

constexpr std::string_view kFormatKey = "npu_format_/";
constexpr std::string_view kSizesKey = "base_sizes_/";
constexpr std::string_view kTileKey = "softnpu_tile_/";  // Bytes an element, then the run.

void save(const at::Tensor& tensor, Metadata& metadata) {
  if (!has_private_format(tensor)) return;
  const Layout layout = layout_of(tensor);
  metadata[concat(kFormatKey, name_of(layout.format))] = true;
  metadata[concat(kSizesKey, c10::Join("/", layout.sizes))] = true;
  metadata[concat(kTileKey, layout.item_bytes, "/", layout.run)] = true;
}

std::optional<std::string> value_of(const Metadata& metadata, std::string_view key) {
  for (const auto& [text, present] : metadata) {
    if (text.starts_with(key)) return text.substr(key.size());
  }
  return std::nullopt;
}

at::DimVector numbers_in(std::string text) {
  std::replace(text.begin(), text.end(), '/', ' ');
  std::istringstream words(text);
  at::DimVector numbers;
  for (std::int64_t number = 0; words >> number;) numbers.push_back(number);
  TORCH_CHECK(words.eof() && text.find('-') == std::string::npos,
              "The saved tensor's format has bad sizes: ", text);
  return numbers;
}

void load(const at::Tensor& tensor, Metadata& metadata) {
  const auto name = value_of(metadata, kFormatKey);
  const auto sizes = value_of(metadata, kSizesKey);
  // Another tensor on the same storage may have restored it already.
  if (!name || !sizes || has_private_format(tensor)) return;
  const Format format = format_named(*name);
  if (!is_private(format)) return;
  at::DimVector tile = numbers_in(value_of(metadata, kTileKey).value_or(""));
  if (tile.size() != 2 || tile[0] == 0) tile = {tensor.element_size(), 0};
  relay_in_place(*tensor.storage().unsafeGetStorageImpl(),
                 Layout::of(format, numbers_in(*sizes), tile[0], tile[1]));
}

}  // namespace

void install_saved_formats() {
  torch::jit::TensorBackendMetaRegistry(kNpu, &save, &load);
}

}  // namespace softnpu
