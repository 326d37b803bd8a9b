// When malloc keeps the pages of freed blocks, and when it gives them back to the system.
#pragma once

#include <cstddef>

namespace softnpu {

// Kernels take their workspace from malloc, which at first maps each large block anew, so that
// every call pays for page faults. This has it keep blocks of up to 32 MiB, as it would once the
// program had freed one.
void keep_workspace_pages();

// The allocators call this whenever they grow.
void note_reserved(std::size_t bytes);

// Moving a model to the device frees its host copy, whose pages would stay resident. So call this
// after a copy from the host to the device. Trimming walks malloc's whole heap, so it
// happens only when the device's memory has grown, and takes a bounded share of the time.
void trim_host_heap_after_upload();

}  // namespace softnpu
