// Warnings from C++, and torch.npu.set_sync_debug_mode.
#pragma once

#include <atomic>
#include <string>

namespace softnpu {

// Warns only the first time that it is given this text.
void warn_once(const std::string& text);

// For an operator called through torch.ops, PyTorch prints C++ warnings instead of raising Python
// ones. So the bindings install a hook that passes them to Python's warnings module.
void set_warning_hook(void (*hook)(const std::string& text));

// What a call that waits for the device does: 0 nothing, 1 warns, 2 throws.
extern std::atomic<int> sync_debug_mode;
// Every such call calls this first.
void note_synchronization();

}  // namespace softnpu
