// A compiled Triton kernel, whose launches are tasks.
#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <memory>
#include <variant>

#include "triton/launch.h"

namespace softnpu {

class TritonKernel {
 public:
  // A pointer is a tensor, or an address as an integer.
  using Argument = std::variant<std::int64_t, double, at::Tensor>;

  // `written` says for each parameter whether the kernel may store through it.
  TritonKernel(triton::Program program, std::vector<bool> written);

  // On the current stream of the current device. Throws if the chip would refuse the launch.
  void launch(triton::Grid grid, const std::vector<Argument>& arguments) const;

 private:
  // Tasks share this, since they may outlive the kernel.
  struct Compiled {
    triton::Program program;
    std::atomic<bool> warned_of_stray_load = false;
  };

  std::shared_ptr<Compiled> compiled_;
  std::string_view name_;
  std::vector<bool> written_;
};

}  // namespace softnpu
