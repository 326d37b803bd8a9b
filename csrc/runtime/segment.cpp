#include "runtime/segment.h"

#include <sys/mman.h>

#include <new>

namespace softnpu {
namespace {

constexpr std::size_t kHugePage = std::size_t{2} << 20;

// Maps `size` bytes on a huge-page boundary, by mapping more and trimming both ends.
std::byte* map_aligned(std::size_t size) {
  void* mapping = mmap(nullptr, size + kHugePage, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();  // NOLINT(performance-no-int-to-ptr)
  const std::size_t lead = -reinterpret_cast<std::uintptr_t>(mapping) % kHugePage;
  std::byte* base = static_cast<std::byte*>(mapping) + lead;
  if (lead > 0) munmap(mapping, lead);
  munmap(base + size, kHugePage - lead);
  return base;
}

}  // namespace

void drop_pages(std::byte* start, std::size_t bytes) {
  madvise(start, bytes, MADV_DONTNEED);
}

Segment::Segment(std::size_t size, int device, bool is_sparse)
    : base_(map_aligned(size)), size_(size) {
  // Both are advice, and nothing depends on it being taken. Huge pages keep streaming kernels off
  // the page tables; a forked child cannot use the device, so copy-on-write would be wasted.
  madvise(base_, size_, is_sparse ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
  if (device != kHost) madvise(base_, size_, MADV_DONTFORK);
}

void Segment::set_has_pages(bool has_pages) const {
  has_pages_ = has_pages;
  if (!has_pages) drop_pages(base_, size_);
}

Segment::~Segment() {
  munmap(base_, size_);
}

}  // namespace softnpu
