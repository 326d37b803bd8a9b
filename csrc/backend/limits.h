// What happens to a call that softnpu could run and the chip could not, or might not.
#pragma once

#include <atomic>
#include <string>

#include "runtime/error.h"

namespace softnpu {

namespace detail {
void refuse(ErrorCode code, const std::string& cause);
void warn_undocumented(const std::string& cause);
}  // namespace detail

// Known to fail on the chip. Throws unless SOFTNPU_LIMITS says otherwise, so the code after it
// must be able to run the call.
template <typename... Parts>
void refuse(ErrorCode code, const Parts&... parts) {
  detail::refuse(code, concat(parts...));
}

// Only absent from the vendor's documents, which are more cautious than the chips. Warns once.
template <typename... Parts>
void warn_undocumented(const Parts&... parts) {
  detail::warn_undocumented(concat(parts...));
}

// torch.npu.set_sync_debug_mode: 0 does nothing at a call that waits for the device, 1 warns, 2
// throws.
extern std::atomic<int> sync_debug_mode;
void note_synchronization();

// Warns the first time that it is given this text.
void warn_once(const std::string& text);
// PyTorch only prints the warnings of an operator called through torch.ops, so Python takes these.
void set_warning_hook(void (*hook)(const std::string& text));

}  // namespace softnpu
