// Lets an operator that knows nothing of private formats work on packed tensors.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace softnpu {

// Gives each packed tensor of one call a stand-in: a dense tensor in a base format, with the same
// sizes and values. Only the elements of that view are unpacked, and only those are packed again.
// Any other tensor stands for itself. The work is launched on the current stream.
class PlainViews {
 public:
  // The kernel cannot see that two stand-ins came from overlapping memory. So, like PyTorch's
  // kernels, this class rejects an output that partly overlaps another argument unless told not to.
  enum class Overlap { kRejected, kAllowed };
  explicit PlainViews(Overlap overlap = Overlap::kRejected) : overlap_(overlap) {}

  at::Tensor reads(const at::Tensor& tensor) { return stand_in_for(tensor, Use::kRead); }
  at::Tensor writes(const at::Tensor& tensor) { return stand_in_for(tensor, Use::kUpdate); }
  // For a tensor whose old values do not matter. Ask for it after the tensors that are read.
  at::Tensor overwrites(const at::Tensor& tensor) { return stand_in_for(tensor, Use::kOverwrite); }
  // Copies the written stand-ins back. Call it after launching the operator.
  void pack_written();

 private:
  enum class Use { kRead, kUpdate, kOverwrite };

  struct StandIn {
    at::Tensor original;
    at::Tensor plain;
    bool written;
  };

  at::Tensor stand_in_for(const at::Tensor& tensor, Use use);

  Overlap overlap_;
  std::vector<StandIn> stand_ins_;
};

}  // namespace softnpu
