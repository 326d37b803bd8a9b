// Moving a model to the device frees its host copy, but malloc keeps those pages resident, so the
// process would hold the model twice. This gives them back to the system.
#pragma once

#include <cstddef>

namespace softnpu {

// The allocators call this whenever they grow.
void note_reserved(std::size_t bytes);

// Call this after a copy from the host to the device. Trimming walks malloc's whole heap, so it
// happens only when the device's memory has grown, and takes a bounded share of the time.
void trim_host_heap_after_upload();

}  // namespace softnpu
