// Every file and pickle holds a storage's logical bytes, so it loads on the CPU without softnpu.
// The layout goes into the tensor's metadata under the vendor's keys, and loading onto the device
// packs the storage again.
#pragma once

#include <c10/core/Storage.h>

namespace softnpu {

void install_saved_formats();

// Call it after PyTorch has copied bytes straight into the storage's memory from a file in its
// legacy (not zip) format, which pickles use too.
void finish_legacy_read(const c10::Storage& storage);

}  // namespace softnpu
