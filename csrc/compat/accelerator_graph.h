// Offers a graph class as torch.accelerator.Graph, in the versions of PyTorch that have it.
#pragma once

#include <memory>
#include <string>

#include "compat/version.h"
#include "runtime/capture.h"

#if SOFTNPU_TORCH_AT_LEAST(2, 12)
#include <ATen/core/GraphImplInterface.h>

namespace softnpu::compat {

template <typename DeviceGraph>
class AcceleratorGraph final : public at::GraphImplInterface {
 public:
  void capture_begin(c10::MempoolId_t pool, at::GraphCaptureMode mode) override {
    using enum at::GraphCaptureMode;
    graph_.capture_begin(pool, mode == Relaxed       ? CaptureMode::kRelaxed
                               : mode == ThreadLocal ? CaptureMode::kThreadLocal
                                                     : CaptureMode::kGlobal);
  }
  void capture_end() override { graph_.capture_end(); }
  // A capture is ready to replay as soon as it ends.
  void instantiate() override {}
  void replay() override { graph_.replay(); }
  void reset() override { graph_.reset(); }
  c10::MempoolId_t pool() const override { return graph_.pool(); }
  // debug_dump works without a debug mode.
  void enable_debug_mode() override {}
  void debug_dump(const std::string& path) override { graph_.debug_dump(path); }

 private:
  DeviceGraph graph_;
};

template <typename DeviceGraph>
void register_accelerator_graph() {
  at::GraphImplRegistry()->Register(c10::DeviceTypeName(c10::kPrivateUse1, /*lower_case=*/false),
                                    [](const at::GraphImplArgs& /*arguments*/) {
                                      return std::make_unique<AcceleratorGraph<DeviceGraph>>();
                                    });
}

}  // namespace softnpu::compat
#else
namespace softnpu::compat {

template <typename DeviceGraph>
void register_accelerator_graph() {}

}  // namespace softnpu::compat
#endif
