// Implements torch.npu.NPUGraph and torch.accelerator.Graph. It joins the runtime's graph to
// PyTorch's memory pool handles and random number generators.
#pragma once

#include <ATen/core/GraphImplInterface.h>

#include "backend/generator.h"
#include "runtime/capture.h"

namespace softnpu {

// Graphs that are given the same handle share their memory.
c10::MempoolId_t new_pool_handle();
std::shared_ptr<const MemoryPool> pool_named(c10::MempoolId_t handle);
void install_graphs();

class NpuGraph final : public at::GraphImplInterface {
 public:
  void capture_begin(c10::MempoolId_t pool, at::GraphCaptureMode mode) override;
  void capture_end() override;
  // A capture is ready to replay as soon as it ends.
  void instantiate() override {}
  void replay() override;
  void reset() override;
  c10::MempoolId_t pool() const override;
  // debug_dump works without a debug mode.
  void enable_debug_mode() override {}
  void debug_dump(const std::string& path) override;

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
