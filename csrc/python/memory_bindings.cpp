// What Python needs of the allocators beyond PyTorch's device-generic API.

#include <pybind11/stl.h>

#include <bit>

#include "backend/graph.h"
#include "python/bindings.h"
#include "runtime/runtime.h"

namespace py = pybind11;

namespace softnpu {
namespace {

struct HeldPool {
  std::shared_ptr<const MemoryPool> pool;
};

// Takes the addresses of a pluggable allocator's two functions, or zeros.
HeldPool new_pool(c10::MempoolId_t handle, std::uintptr_t allocate, std::uintptr_t free) {
  return {pool_named(handle, {std::bit_cast<decltype(SegmentSource::allocate)>(allocate),
                              std::bit_cast<decltype(SegmentSource::free)>(free)})};
}

Allocator& allocator_of(int device) {
  return Runtime::get().device(device).allocator();
}

py::dict host_memory_stats() {
  const MemoryStats stats = Runtime::get().pinned_allocator().stats();
  const auto as_dict = [](const PoolCounters& counters) {
    const Counter& all = counters.all;
    return py::dict(py::arg("current") = all.current, py::arg("peak") = all.peak,
                    py::arg("allocated") = all.allocated, py::arg("freed") = all.freed);
  };
  return py::dict(py::arg("allocations") = as_dict(stats.reserved.count),
                  py::arg("allocated_bytes") = as_dict(stats.reserved.bytes),
                  py::arg("active_requests") = as_dict(stats.active.count),
                  py::arg("active_bytes") = as_dict(stats.active.bytes),
                  py::arg("num_host_alloc") = stats.reserved.count.all.allocated,
                  py::arg("num_host_free") = stats.reserved.count.all.freed);
}

void bind_host_memory(py::module_& module) {
  module.def("host_memory_stats", &host_memory_stats);
  module.def("empty_host_cache", [] { Runtime::get().pinned_allocator().empty_cache(); });
  module.def("reset_peak_host_memory_stats",
             [] { Runtime::get().pinned_allocator().reset_peak_stats(); });
  module.def("reset_accumulated_host_memory_stats",
             [] { Runtime::get().pinned_allocator().reset_accumulated_stats(); });
}

}  // namespace

void bind_memory(py::module_& module) {
  module.def("memory_limit", [](int device) { return allocator_of(device).limit(); });
  module.def("set_memory_limit",
             [](int device, std::size_t bytes) { allocator_of(device).set_limit(bytes); });
  module.def("set_expandable_segments", [](int device, bool enabled) {
    allocator_of(device).set_expandable_segments(enabled);
  });
  module.def("erase_stream", [](std::uintptr_t number, const py::handle& stream) {
    const auto* address =
        reinterpret_cast<const void*>(number);  // NOLINT(performance-no-int-to-ptr)
    Allocator& allocator = Runtime::get().allocator(device_of(address));
    if (Block* block = allocator.find(address)) allocator.erase_stream(*block, to_stream(stream));
  });
  module.def("free_memory", [](int device) { return allocator_of(device).free_bytes(); });
  py::class_<HeldPool>(module, "Pool").def(py::init(&new_pool));
  module.def("use_pool",
             [](const HeldPool& held) { return HeldPool{Allocator::use_pool(held.pool)}; });
  bind_host_memory(module);
  bind_memory_history(module);
}

}  // namespace softnpu
