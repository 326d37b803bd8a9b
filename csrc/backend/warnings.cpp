#include "backend/warnings.h"

#include <c10/util/Exception.h>

#include <atomic>
#include <mutex>
#include <unordered_set>

#include "runtime/error.h"

namespace softnpu {
namespace {

// Messages include shapes, so without a cap a long run could collect any number of distinct ones.
constexpr std::size_t kMaxWarnings = 1000;

std::atomic<void (*)(const std::string&)> warning_hook =
    +[](const std::string& text) { TORCH_WARN(text); };

}  // namespace

std::atomic<int> sync_debug_mode = 0;

void note_synchronization() {
  constexpr const char* kMessage = "called a synchronizing NPU operation";
  if (sync_debug_mode == 2) throw Error(ErrorCode::kNotSupported, kMessage);
  if (sync_debug_mode == 1) warning_hook.load()(kMessage);
}

void warn_once(const std::string& text) {
  static std::mutex mutex;
  static std::unordered_set<std::string> warned;
  std::unique_lock lock(mutex);
  if (warned.size() == kMaxWarnings || !warned.insert(text).second) return;
  lock.unlock();
  warning_hook.load()(text);
}

void set_warning_hook(void (*hook)(const std::string& text)) {
  warning_hook = hook;
}

}  // namespace softnpu
