// torch.npu.memory._record_memory_history, and the raw form of the snapshots that it feeds.

#include <pybind11/stl.h>
#include <torch/csrc/profiler/combined_traceback.h>

#include <array>
#include <chrono>
#include <deque>
#include <unordered_map>

#include "backend/graph.h"
#include "python/bindings.h"
#include "runtime/runtime.h"

namespace py = pybind11;

namespace softnpu {
namespace {

using Traceback = std::shared_ptr<torch::CapturedTraceback>;
using Action = MemoryEvent::Action;

// In the order of Action and of Block::State.
constexpr std::array kActionNames{
    "alloc",        "free_requested", "free_completed", "segment_alloc",
    "segment_free", "segment_map",    "segment_unmap",  "oom"};
constexpr std::array kStateNames{"inactive", "active_allocated", "active_pending_free"};

thread_local Traceback traceback_of_allocator_call;

std::uintptr_t number_of(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address);
}

struct HistoryOptions {
  bool keeps_trace = false;
  bool has_block_frames = false;
  bool has_alloc_frames = false;  // In the trace.
  bool has_free_frames = false;
  bool has_cpp_frames = false;
  std::size_t max_entries = 0;
};

struct TraceEntry {
  Action action;
  std::uintptr_t address;
  std::size_t size;
  std::uintptr_t stream;
  std::size_t free_bytes;
  std::int64_t microseconds;
  Traceback traceback;
};

struct DeviceHistory {
  std::deque<TraceEntry> trace;
  std::unordered_map<std::uintptr_t, Traceback> of_blocks;
};

class MemoryHistory final : public Observer {
 public:
  // What is recorded so far stays, for as long as the new options record its kind.
  void configure(const HistoryOptions& options) {
    const std::lock_guard lock(mutex_);
    options_ = options;
    for (auto& [device, history] : devices_) {
      if (!options.keeps_trace) history.trace.clear();
      if (!options.has_block_frames) history.of_blocks.clear();
    }
  }

  DeviceHistory of_device(int device) {
    const std::lock_guard lock(mutex_);
    return devices_[device];
  }

  void allocator_called(bool allocates) override {
    std::unique_lock lock(mutex_);
    const HistoryOptions options = options_;
    lock.unlock();
    const bool is_wanted = allocates ? options.has_block_frames : options.has_free_frames;
    traceback_of_allocator_call =
        is_wanted && Py_IsInitialized() != 0
            ? torch::CapturedTraceback::gather(/*python=*/true, /*script=*/true,
                                               options.has_cpp_frames)
            : nullptr;
  }

  void memory_changed(const MemoryEvent& event) override {
    const Block& block = event.block;
    const std::uintptr_t address = number_of(block.address());
    const std::lock_guard lock(mutex_);
    DeviceHistory& history = devices_[block.owner->device()];
    if (event.action == Action::kAlloc) history.of_blocks[address] = traceback_of_allocator_call;
    if (event.action == Action::kFreeCompleted) history.of_blocks.erase(address);
    if (!options_.keeps_trace) return;

    const bool frees =
        event.action == Action::kFreeRequested || event.action == Action::kFreeCompleted;
    const bool is_of_client = frees || event.action == Action::kAlloc;
    const bool has_frames = frees ? options_.has_free_frames : options_.has_alloc_frames;
    const auto now = std::chrono::system_clock::now().time_since_epoch();
    history.trace.push_back({event.action, address, is_of_client ? block.requested : block.size,
                             number_of(block.stream), event.free_bytes,
                             std::chrono::duration_cast<std::chrono::microseconds>(now).count(),
                             has_frames ? traceback_of_allocator_call : nullptr});
    while (history.trace.size() > options_.max_entries) history.trace.pop_front();
  }

 private:
  std::mutex mutex_;
  HistoryOptions options_;
  std::map<int, DeviceHistory> devices_;
};

// Never destroyed, since it holds Python's frames.
const std::shared_ptr<MemoryHistory>& memory_history() {
  static const auto& history = *new std::shared_ptr(std::make_shared<MemoryHistory>());
  return history;
}

void record_history(bool enabled, const HistoryOptions& options) {
  Observers::detach(*memory_history());
  memory_history()->configure(options);
  if (enabled) Observers::attach(memory_history());
}

// Gives dictionaries their "frames". PyTorch names the frames of many tracebacks faster at once.
class FrameLists {
 public:
  void add(const py::dict& target, const Traceback& traceback) {
    target["frames"] = py::list();
    if (!traceback) return;
    targets_.push_back(target);
    tracebacks_.push_back(traceback.get());
  }

  void fill() const {
    const torch::SymbolizedTracebacks named = torch::symbolize(tracebacks_);
    std::vector<py::dict> frames;
    frames.reserve(named.all_frames.size());
    for (const auto& frame : named.all_frames) {
      frames.emplace_back(py::arg("filename") = frame.filename, py::arg("line") = frame.lineno,
                          py::arg("name") = frame.funcname);
    }
    for (std::size_t index = 0; index < targets_.size(); ++index) {
      py::list list = targets_[index]["frames"];
      for (const std::uint64_t frame : named.tracebacks[index]) list.append(frames[frame]);
    }
  }

 private:
  std::vector<py::dict> targets_;
  std::vector<torch::CapturedTraceback*> tracebacks_;
};

// Python objects cannot be made under the allocator's lock: a collection might free a tensor.
struct BlockRow {
  std::uintptr_t address;
  std::size_t size;
  std::size_t requested;
  Block::State state;
};

struct SegmentRow {
  std::uintptr_t stream;
  Pool pool;
  std::uint64_t graph_pool;
  bool is_expandable;
  std::vector<BlockRow> blocks;
};

// As upstream, each mapped stretch of an expandable segment is listed as a segment.
std::vector<SegmentRow> segment_rows(int device) {
  std::vector<SegmentRow> rows;
  Runtime::get().device(device).allocator().for_each_segment([&](const Block& first) {
    for (const Block* block = &first; block != nullptr; block = block->next.get()) {
      if (block->state == Block::State::kUnmapped) continue;
      if (block == &first || block->previous->state == Block::State::kUnmapped)
        rows.push_back(
            {number_of(block->stream), block->pool, block->graph_pool, block->is_expandable});
      const std::size_t requested = block->state == Block::State::kFree ? 0 : block->requested;
      rows.back().blocks.push_back(
          {number_of(block->address()), block->size, requested, block->state});
    }
  });
  return rows;
}

py::dict segment_as_dict(int device, const SegmentRow& row, DeviceHistory& history,
                         FrameLists& frames) {
  py::list blocks;
  std::size_t total = 0;
  std::size_t allocated = 0;
  std::size_t active = 0;
  std::size_t requested = 0;
  for (const BlockRow& block : row.blocks) {
    const py::dict entry(py::arg("address") = block.address, py::arg("size") = block.size,
                         py::arg("requested_size") = block.requested,
                         py::arg("state") = kStateNames.at(static_cast<std::size_t>(block.state)));
    frames.add(entry, history.of_blocks[block.address]);
    blocks.append(entry);
    total += block.size;
    allocated += block.state == Block::State::kAllocated ? block.size : 0;
    active += block.state != Block::State::kFree ? block.size : 0;
    requested += block.requested;
  }
  return py::dict(py::arg("device") = device, py::arg("address") = row.blocks.front().address,
                  py::arg("total_size") = total, py::arg("allocated_size") = allocated,
                  py::arg("active_size") = active, py::arg("requested_size") = requested,
                  py::arg("stream") = row.stream,
                  py::arg("segment_type") = row.pool == Pool::kSmall ? "small" : "large",
                  py::arg("segment_pool_id") = handle_of_pool(row.graph_pool),
                  py::arg("is_expandable") = row.is_expandable, py::arg("frames") = py::list(),
                  py::arg("blocks") = blocks);
}

py::dict entry_as_dict(const TraceEntry& entry, FrameLists& frames) {
  py::dict result(py::arg("action") = kActionNames.at(static_cast<std::size_t>(entry.action)),
                  py::arg("size") = entry.size, py::arg("stream") = entry.stream,
                  py::arg("time_us") = entry.microseconds);
  if (entry.action == Action::kOutOfMemory) {
    result["device_free"] = entry.free_bytes;
  } else {
    result["addr"] = entry.address;
  }
  frames.add(result, entry.traceback);
  return result;
}

// The device's segments, and its trace if that is wanted.
py::tuple snapshot_of(int device, bool with_trace) {
  const std::vector<SegmentRow> rows = segment_rows(device);
  DeviceHistory history = memory_history()->of_device(device);
  FrameLists frames;
  py::list segments;
  py::list trace;
  for (const SegmentRow& row : rows) segments.append(segment_as_dict(device, row, history, frames));
  if (with_trace) {
    for (const TraceEntry& entry : history.trace) trace.append(entry_as_dict(entry, frames));
  }
  frames.fill();
  return py::make_tuple(segments, trace);
}

}  // namespace

void bind_memory_history(py::module_& module) {
  module.def(
      "record_memory_history",
      [](bool enabled, bool trace, bool block_frames, bool alloc_frames, bool free_frames,
         bool cpp_frames, std::size_t max_entries) {
        record_history(enabled,
                       {trace, block_frames, alloc_frames, free_frames, cpp_frames, max_entries});
      },
      py::kw_only(), py::arg("enabled"), py::arg("trace"), py::arg("block_frames"),
      py::arg("alloc_frames"), py::arg("free_frames"), py::arg("cpp_frames"),
      py::arg("max_entries"));
  module.def("memory_snapshot", &snapshot_of);
}

}  // namespace softnpu
