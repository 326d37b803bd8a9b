// Whether real memory stands behind what a task is about to touch.
#pragma once

#include <span>

#include "runtime/access.h"

namespace softnpu {

// Throws if a segment has had its pages taken.
void require_mapped(std::span<const Access> accesses);
// The same. Also throws, a WorkspaceError, if a large write to a segment needs more new pages than
// the host has left, since the host would otherwise kill the process.
void require_pages(std::span<const Access> accesses);
// That second check for the writes to the host's ordinary memory. A dry run needs it, because its
// device is larger than the host.
void require_pageable_memory(std::span<const Access> accesses);

std::size_t available_host_memory();

// Makes the bytes of a segment read as zeros, and gives their pages back to the host.
void zero_without_touching(std::span<std::byte> bytes);

}  // namespace softnpu
