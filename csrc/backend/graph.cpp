#include "backend/graph.h"

#include <cerrno>
#include <cstring>
#include <fstream>

#include "backend/handles.h"
#include "backend/launch.h"
#include "backend/rules.h"
#include "compat/accelerator_graph.h"

namespace softnpu {
namespace {

std::atomic<c10::CaptureId_t> handles_made = 0;

struct NamedPools {
  std::mutex mutex;
  std::map<c10::MempoolId_t, std::weak_ptr<const MemoryPool>> by_handle;
};

NamedPools& named_pools() {
  static NamedPools pools;
  return pools;
}

void check_environment() {
  if (environment("TASK_QUEUE_ENABLE") == "2") {
    report_broken("capture-with-setting", "capture_begin", "TASK_QUEUE_ENABLE = 2");
  }
  std::string allocator(environment("PYTORCH_NPU_ALLOC_CONF").value_or(""));
  std::erase(allocator, ' ');
  if (allocator.find("pin_memory_expandable_segments:True") != std::string::npos) {
    report_broken("capture-with-setting", "capture_begin", "pin_memory_expandable_segments:True");
  }
}

}  // namespace

std::shared_ptr<const MemoryPool> pool_named(c10::MempoolId_t handle, SegmentSource source) {
  auto& [mutex, pools] = named_pools();
  const std::lock_guard lock(mutex);
  std::erase_if(pools, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<const MemoryPool> pool = pools[handle].lock();
  if (!pool) pools[handle] = pool = std::make_shared<const MemoryPool>(source);
  return pool;
}

c10::MempoolId_t handle_of_pool(std::uint64_t id) {
  const std::lock_guard lock(named_pools().mutex);
  for (const auto& [handle, held] : named_pools().by_handle) {
    if (const auto pool = held.lock(); pool && pool->id() == id) return handle;
  }
  return {0, 0};
}

c10::MempoolId_t new_pool_handle() {
  return {0, ++handles_made};
}

void install_graphs() {
  compat::register_accelerator_graph<NpuGraph>();
}

void NpuGraph::capture_begin(c10::MempoolId_t pool, CaptureMode mode) {
  if (graph_ || capture_) {
    throw Error(ErrorCode::kBadValue,
                "This NPUGraph instance already owns a captured graph. Reset it, or make another.");
  }
  Runtime& runtime = Runtime::get();
  device_ = current_device();
  Stream& stream = current_stream(device_);
  if (&stream == &runtime.device(device_).default_stream()) {
    report_broken("capture-on-default-stream", "capture_begin");
  }
  check_environment();
  pool_ = pool != c10::MempoolId_t{} ? pool : c10::MempoolId_t{++handles_made, 0};
  capture_ = std::make_unique<Capture>(runtime.device(device_), runtime.scheduler(), stream,
                                       pool_named(pool_), mode);
  capture_->client_state = GraphRandom();
}

void NpuGraph::capture_end() {
  if (!capture_)
    throw Error(ErrorCode::kBadValue,
                "Called NPUGraph::capture_end without a preceding capture_begin.");
  if (&current_stream(device_) != &capture_->origin()) {
    throw Error(ErrorCode::kBadValue, "Capture must end on the same stream it began on.");
  }
  const std::unique_ptr<Capture> capture = std::move(capture_);
  graph_ = capture->finish();
  random_ = std::any_cast<GraphRandom>(capture->client_state);
}

void NpuGraph::expect_captured(const char* action) const {
  if (!graph_)
    throw Error(ErrorCode::kBadValue, "Called NPUGraph::", action,
                " without a preceding successful capture.");
}

void NpuGraph::replay() {
  expect_captured("replay");
  dismiss_team();
  graph_->replay(current_stream(device_), random_.reserve_for_replay());
}

void NpuGraph::reset() {
  capture_ = nullptr;
  graph_ = nullptr;
  random_ = {};
}

c10::MempoolId_t NpuGraph::pool() const {
  expect_captured("pool");
  return pool_;
}

void NpuGraph::debug_dump(const std::string& path) {
  expect_captured("debug_dump");
  std::ofstream file(path);
  graph_->write_trace(file);
  file.close();
  TORCH_CHECK(file, "Cannot write the graph to '", path, "': ", std::strerror(errno));
}

}  // namespace softnpu
