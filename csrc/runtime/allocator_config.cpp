#include "runtime/allocator_config.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "runtime/error.h"

namespace softnpu {
namespace {

constexpr auto kUnmodelledKeys =
    std::to_array<std::string_view>({"roundup_power2_divisions", "page_size"});

// These concern pinned memory, alignment, locks and polling.
constexpr auto kKeysWithoutEffect = std::to_array<std::string_view>(
    {"base_addr_aligned_kb", "multi_stream_lazy_reclaim", "pin_memory_expandable_segments",
     "pinned_max_cached_size_mb", "pinned_max_round_threshold_mb", "pinned_mem_register",
     "pinned_reserve_segment_size_mb", "pinned_use_background_threads", "release_lock_on_npumalloc",
     "throw_on_npumalloc_oom"});

// Splits at the commas that are outside square brackets.
std::vector<std::string> split_options(std::string_view text) {
  std::vector<std::string> options(1);
  bool in_list = false;
  for (const char letter : text) {
    in_list = letter == '[' || (in_list && letter != ']');
    if (letter == ',' && !in_list) {
      options.emplace_back();
    } else if (std::isspace(static_cast<unsigned char>(letter)) == 0) {
      options.back() += letter;
    }
  }
  std::erase(options, "");
  return options;
}

template <typename Number>
std::optional<Number> number_between(std::string_view text, Number low, Number high) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool is_whole = error == std::errc{} && end == text.data() + text.size();
  return is_whole && number >= low && number <= high ? std::optional(number) : std::nullopt;
}

void read_option(AllocatorConfig& config, std::string_view key, std::string_view value) {
  const auto refuse = [&](const auto&... expected) {
    config.refusals.push_back(concat(key, " must be ", expected..., ", but is '", value, "'"));
  };
  const auto read_mebibytes = [&](std::size_t& bytes, std::size_t low, std::size_t high) {
    const auto count = number_between(value, low, high);
    if (!count) return refuse("a whole number from ", low, " to ", high);
    bytes = *count << 20;
  };
  constexpr std::size_t kMostMebibytes = AllocatorConfig::kUnlimited >> 21;

  if (key == "expandable_segments") {
    if (value != "True" && value != "False") return refuse("True or False");
    config.expandable_segments = value == "True";
  } else if (key == "max_split_size_mb") {
    read_mebibytes(config.max_split_size, 20, kMostMebibytes);
  } else if (key == "max_non_split_rounding_mb") {
    read_mebibytes(config.max_non_split_rounding, 20, kMostMebibytes);
  } else if (key == "large_segment_size_mb") {
    read_mebibytes(config.large_segment_size, 11, kMostMebibytes);
    config.large_page_size = config.large_segment_size;
  } else if (key == "segment_size_mb") {
    read_mebibytes(config.large_page_size, 20, 512);
  } else if (key == "garbage_collection_threshold") {
    const double share = number_between(value, 0.0, 1.0).value_or(0);
    if (share == 0 || share == 1) return refuse("above 0 and below 1");
    config.garbage_collection_threshold = share;
  } else if (key == "per_process_memory_fraction") {
    const auto fraction = number_between(value, 0.0, 1.0);
    if (!fraction) {
      throw Error(ErrorCode::kBadValue, "PYTORCH_NPU_ALLOC_CONF='", key, ":", value,
                  "' is not valid: expected a per_process_memory_fraction from 0 to 1.");
    }
    config.memory_fraction = *fraction;
  } else if (std::ranges::count(kUnmodelledKeys, key) > 0) {
    config.unmodelled.emplace_back(key);
  } else if (std::ranges::count(kKeysWithoutEffect, key) == 0) {
    config.refusals.push_back(concat("Unrecognized key '", key, "'"));
  }
}

}  // namespace

AllocatorConfig AllocatorConfig::parse(std::string_view text) {
  AllocatorConfig config;
  for (const std::string_view option : split_options(text)) {
    const std::size_t colon = std::min(option.find(':'), option.size());
    read_option(config, option.substr(0, colon), option.substr(std::min(colon + 1, option.size())));
  }
  if (config.expandable_segments &&
      (config.max_split_size != kUnlimited || config.garbage_collection_threshold > 0)) {
    config.refusals.emplace_back(
        "expandable_segments excludes max_split_size_mb and garbage_collection_threshold");
    config.expandable_segments = false;
  }
  return config;
}

}  // namespace softnpu
