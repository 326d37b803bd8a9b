#include "backend/limits.h"

#include <c10/util/Exception.h>

#include <atomic>
#include <mutex>
#include <unordered_set>

#include "runtime/runtime.h"

namespace softnpu {
namespace {

// Texts hold shapes, so a long run could otherwise warn, and remember, without end.
constexpr std::size_t kMostWarnings = 1000;

std::atomic<void (*)(const std::string&)> warning_hook =
    +[](const std::string& text) { TORCH_WARN(text); };

// With no device there is no chip to be faithful to.
Limits limits() {
  return Runtime::started() ? Runtime::get().settings().limits : Limits::kOff;
}

}  // namespace

void detail::refuse(ErrorCode code, const std::string& cause) {
  if (limits() == Limits::kEnforce || limits() == Limits::kStrict) {
    throw Error(code, cause, " (The chip refuses this; SOFTNPU_LIMITS=warn runs it anyway.)");
  }
  if (limits() == Limits::kWarn) warn_once("The chip would refuse this: " + cause);
}

void detail::warn_undocumented(const std::string& cause) {
  if (limits() != Limits::kOff) warn_once(cause + " It runs here, but may not on the chip.");
}

std::atomic<int> sync_debug_mode = 0;

void note_synchronization() {
  constexpr const char* kComplaint = "called a synchronizing NPU operation";
  if (sync_debug_mode == 2) throw Error(ErrorCode::kNotSupported, kComplaint);
  if (sync_debug_mode == 1) warning_hook.load()(kComplaint);
}

void warn_once(const std::string& text) {
  static std::mutex mutex;
  static std::unordered_set<std::string> warned;
  std::unique_lock lock(mutex);
  if (warned.size() == kMostWarnings || !warned.insert(text).second) return;
  lock.unlock();
  warning_hook.load()(text);
}

void set_warning_hook(void (*hook)(const std::string& text)) {
  warning_hook = hook;
}

}  // namespace softnpu
