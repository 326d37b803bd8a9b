// A dry run (SOFTNPU_DRY=1) leaves out the bodies of large tasks, and nothing else.
//
// What a skipped task would have written reads as zeros and takes none of the host's memory. Such
// bytes are "made up", and so is whatever a small task computes from them. The run keeps track of
// them, so that it can say where the host acts on a number that means nothing.
#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <vector>

#include "runtime/access.h"

namespace softnpu {

struct Task;

// What a dry run needs to know about a task. Without these, it goes by the bytes of the accesses.
struct DryRunNotes {
  enum class Runs { kIfSmall, kAlways, kNever };

  Runs runs = Runs::kIfSmall;
  std::size_t largest_tensor_bytes = 0;
  std::size_t total_bytes = 0;
  // Whether every tensor is a mask or has integers wider than those of quantised weights.
  bool only_indices = true;
  // Whether the task ignores what its outputs held before, as a copy does.
  bool overwrites = false;
  // The tensors that the body reaches by address, whose accesses in the task have no footprint.
  std::vector<Access> addressed;
  // Runs in place of a skipped body, once the outputs have been zeroed.
  std::function<void()> when_skipped;
  // Runs after a body that computed on made-up data.
  std::function<void()> after_made_up_input;
};

// A collective's body throws this if a peer skips the collective, or does not exist.
struct NothingReceived : std::exception {};

// Every method may be called from any thread.
class DryRun {
 public:
  // A task runs if none of its tensors is larger than this.
  static constexpr std::size_t kLargestTensor = std::size_t{1} << 20;
  // The same for a task that has only indices and masks.
  static constexpr std::size_t kLargestIndices = std::size_t{256} << 20;
  // While live tensors hold more computed bytes than this, both limits are 64 times lower.
  static constexpr std::size_t kComputedBytesBudget = std::size_t{768} << 20;

  // Runs or skips the task's body, and throws what that throws.
  void run(const Task& task);
  bool is_made_up(const Access& access);
  void allocation_freed(Allocation& allocation);

 private:
  bool should_run(const Task& task, const DryRunNotes& notes);
  bool reads_made_up(const Task& task, const DryRunNotes& notes);
  void note_write(const Access& access, bool computed, bool made_up);

  std::mutex mutex_;
  std::size_t computed_bytes_ = 0;
};

}  // namespace softnpu
