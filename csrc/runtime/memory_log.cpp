#include "runtime/memory_log.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <mutex>
#include <unordered_map>

#include "runtime/allocator.h"
#include "runtime/chrome_trace.h"
#include "runtime/findings.h"
#include "runtime/observer.h"

namespace softnpu {
namespace {

// The contents of NAME.memory, which is mapped, so that a process that is killed loses nothing. It
// has a fixed size, however long the run. Line i of NAME.sites has the site of holder i.
struct MemoryFile {
  static constexpr std::size_t kSamples = 1024;
  static constexpr std::size_t kHolders = std::size_t{1} << 16;

  struct Sample {
    std::int64_t allocated;
    std::int64_t reserved;
  };
  struct Held {
    std::int64_t bytes;
    std::int64_t blocks;
  };
  // Copying every holder at each new peak would be slow. So a holder saves its share when it first
  // changes after one; until then `now` is also its share of the peak.
  struct Holder {
    Held now;
    Held at_peak;
    std::int64_t peak_number;  // The peak that `at_peak` belongs to.
  };

  std::int64_t device;
  std::int64_t capacity;
  std::int64_t is_dry_run;
  std::int64_t refused_bytes;  // The largest request that ran out of memory.
  std::int64_t events;
  std::int64_t events_per_sample;
  std::int64_t peak_number;
  Sample peak;
  std::array<Sample, kSamples> samples;  // The highest values among each one's events.
  std::array<Holder, kHolders> holders;
};

void raise_to(MemoryFile::Sample& sample, const MemoryFile::Sample& other) {
  sample = {std::max(sample.allocated, other.allocated), std::max(sample.reserved, other.reserved)};
}

class DeviceMemoryLog {
 public:
  DeviceMemoryLog(const Allocator& allocator, bool is_dry_run) {
    const std::string stem = new_findings_stem();
    file_ = static_cast<MemoryFile*>(map_new_file(stem + ".memory", sizeof(MemoryFile)));
    if (file_ == nullptr) return;
    sites_.open(stem + ".sites");
    file_->device = allocator.device();
    file_->capacity = static_cast<std::int64_t>(allocator.capacity());
    file_->is_dry_run = is_dry_run ? 1 : 0;
    file_->events_per_sample = 1;
  }

  void add(const MemoryEvent& event, const Site* site) {
    using Action = MemoryEvent::Action;
    if (file_ == nullptr || event.action == Action::kFreeCompleted) return;
    const Block& block = event.block;
    const auto size = static_cast<std::int64_t>(block.size);
    if (event.action == Action::kAlloc) {
      change(*(holder_of_block_[&block] = &holder_of(site)), {size, 1});
    } else if (event.action == Action::kFreeRequested) {
      if (const auto held = holder_of_block_.extract(&block)) change(*held.mapped(), {-size, -1});
    } else if (event.action == Action::kOutOfMemory) {
      file_->refused_bytes = std::max(file_->refused_bytes, size);
    }
    add_sample({event.stats.allocated.bytes.all.current, event.stats.reserved.bytes.all.current});
  }

 private:
  MemoryFile::Holder& holder_of(const Site* site) {
    const auto [entry, is_new] = numbers_.try_emplace(site, numbers_.size());
    if (is_new) {
      const Site place = site != nullptr ? *site : Site{};
      sites_ << '[' << json_string(place.user) << ", " << json_string(place.innermost) << "]\n"
             << std::flush;
    }
    return file_->holders[std::min(entry->second, MemoryFile::kHolders - 1)];
  }

  void change(MemoryFile::Holder& holder, MemoryFile::Held by) const {
    if (holder.peak_number != file_->peak_number)
      holder = {holder.now, holder.now, file_->peak_number};
    holder.now = {holder.now.bytes + by.bytes, holder.now.blocks + by.blocks};
  }

  void add_sample(MemoryFile::Sample now) {
    if (now.allocated > file_->peak.allocated) ++file_->peak_number;
    raise_to(file_->peak, now);
    auto& samples = file_->samples;
    if (file_->events == file_->events_per_sample * std::ssize(samples)) {
      for (std::size_t index = 0; index < samples.size(); ++index)
        raise_to(samples[index / 2], std::exchange(samples[index], {}));
      file_->events_per_sample *= 2;
    }
    raise_to(samples[file_->events++ / file_->events_per_sample], now);
  }

  MemoryFile* file_;
  std::ofstream sites_;
  std::map<const Site*, std::size_t> numbers_;
  std::unordered_map<const Block*, MemoryFile::Holder*> holder_of_block_;
};

thread_local const Site* site_of_allocator_call = nullptr;

class MemoryLog final : public Observer {
 public:
  explicit MemoryLog(bool is_dry_run) : is_dry_run_(is_dry_run) {}

  void allocator_called(bool allocates) override {
    if (allocates) site_of_allocator_call = user_site();
  }

  void memory_changed(const MemoryEvent& event) override {
    const Allocator& allocator = *event.block.owner;
    const std::lock_guard lock(mutex_);
    devices_.try_emplace(allocator.device(), allocator, is_dry_run_)
        .first->second.add(event, site_of_allocator_call);
  }

 private:
  const bool is_dry_run_;
  std::mutex mutex_;
  std::map<int, DeviceMemoryLog> devices_;
};

}  // namespace

void log_memory(bool is_dry_run) {
  if (are_findings_logged()) Observers::attach(std::make_shared<MemoryLog>(is_dry_run));
}

}  // namespace softnpu
