// The message of an out-of-memory error.

#include <algorithm>
#include <iomanip>

#include "runtime/allocator.h"
#include "runtime/error.h"

namespace softnpu {
namespace {

constexpr std::size_t kHoldersShown = 5;

struct Holder {
  std::string place;
  std::size_t bytes = 0;
  std::size_t blocks = 0;
};

std::string place_of(const Site* site) {
  if (site == nullptr) return "small tensors, and code outside Python such as the backward pass";
  return site->user + (site->innermost != site->user ? ", through " + site->innermost : "");
}

}  // namespace

std::string format_size(std::size_t bytes) {
  if (bytes <= 1024) return concat(bytes, " bytes");
  auto scaled = static_cast<double>(bytes) / 1024;
  const char* unit = " KiB";
  for (const char* larger : {" MiB", " GiB"}) {
    if (scaled <= 1024) break;
    scaled /= 1024;
    unit = larger;
  }
  return concat(std::fixed, std::setprecision(2), scaled, unit);
}

std::string Allocator::describe_holders() const {
  std::map<const Site*, Holder> by_site;
  for (const auto& [base, first] : segments_) {
    for (const Block* block = first.get(); block != nullptr; block = block->next.get()) {
      if (block->state != Block::State::kAllocated) continue;
      by_site[block->site].bytes += block->size;
      ++by_site[block->site].blocks;
    }
  }
  std::vector<Holder> holders;
  holders.reserve(by_site.size());
  for (const auto& [site, held] : by_site)
    holders.push_back({place_of(site), held.bytes, held.blocks});
  std::ranges::sort(holders, std::greater(), &Holder::bytes);
  holders.resize(std::min(holders.size(), kHoldersShown));

  std::string text = holders.empty() ? "" : "\nThe largest holders of memory:";
  for (const auto& [place, bytes, blocks] : holders) {
    text += concat("\n  ", format_size(bytes), " in ", blocks, blocks == 1 ? " block" : " blocks",
                   " from ", place);
  }
  return text;
}

std::string Allocator::describe_failure(std::size_t bytes) const {
  const bool pinned = options_.device == kHost;
  const std::size_t limit = limit_.value_or(options_.capacity);
  return concat("NPU out of memory. Tried to allocate ",
                format_size(segment_size_for(rounded(bytes))), " (",
                pinned ? "pinned host memory" : concat("NPU ", options_.device), "; ",
                format_size(options_.capacity), " total capacity; ",
                format_size(stats_.allocated.bytes.all.current), " already allocated; ",
                format_size(stats_.active.bytes.all.current), " current active; ",
                format_size(options_.capacity - occupied()), " free; ",
                limit < options_.capacity ? format_size(limit) + " allowed; " : "",
                format_size(stats_.reserved.bytes.all.current), " reserved in total by PyTorch).",
                pinned ? "" : " SOFTNPU_MEMORY sets the capacity.",
                options_.is_device_memory ? describe_holders() : "");
}

}  // namespace softnpu
