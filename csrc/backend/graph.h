// Implements torch.npu.NPUGraph and torch.accelerator.Graph. It joins the runtime's graph to
// PyTorch's memory pool handles and random number generators.
#pragma once

#include <c10/core/Allocator.h>

#include "backend/generator.h"
#include "runtime/capture.h"

namespace softnpu {

// Graphs that are given the same handle share their memory.
c10::MempoolId_t new_pool_handle();
std::shared_ptr<const MemoryPool> pool_named(c10::MempoolId_t handle, SegmentSource source = {});
// {0, 0}, which is the default pool's, if no live pool has this MemoryPool::id.
c10::MempoolId_t handle_of_pool(std::uint64_t id);
void install_graphs();

class NpuGraph {
 public:
  void capture_begin(c10::MempoolId_t pool, CaptureMode mode);
  void capture_end();
  void replay();
  void reset();
  c10::MempoolId_t pool() const;
  void debug_dump(const std::string& path);

  bool is_captured() const { return graph_ != nullptr; }

 private:
  void expect_captured(const char* action) const;

  std::unique_ptr<Capture> capture_;
  std::unique_ptr<Graph> graph_;
  GraphRandom random_;
  c10::MempoolId_t pool_;
  int device_ = 0;
};

}  // namespace softnpu
