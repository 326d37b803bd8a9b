// A task that runs later needs its results' shapes now, and a bad argument must raise now. Both
// come from a plan: the record of one successful call with the same signature, which is everything
// about the arguments except the data on the device.
#pragma once

#include <ATen/DimVector.h>

#include <memory>

#include "backend/bridge/operator.h"

namespace softnpu {

struct Shape {
  static Shape of(const at::Tensor& tensor);
  // The same, but packed if the tensor has gaps or repeats; nothing if it is undefined.
  static std::optional<Shape> for_result(const at::Tensor& tensor);
  bool describes(const at::Tensor& tensor) const;

  at::ScalarType dtype;
  at::DimVector sizes;
  at::DimVector strides;
  std::int64_t offset = 0;
  bool conjugate = false;
};

struct Plan {
  // From the results of a call, on the host or the device.
  Plan(const Operator& op, Values results);

  std::vector<std::optional<Shape>> results;  // Nothing where no new tensor is returned.
  bool fits_out_form = true;
  // The written tensors' shapes after the call, in order. Empty if it changed none; a plan that
  // has them is not remembered, so that PyTorch's warning about resizing comes each time.
  std::vector<Shape> reshaped;
};

class Signature {
 public:
  Signature(const Operator& op, Values arguments);

  // Each thread has its own bounded memory of plans.
  std::shared_ptr<const Plan> recall() const;
  void remember(std::shared_ptr<const Plan> plan) const;

  bool operator==(const Signature& other) const { return words_ == other.words_; }
  std::size_t hash() const;

 private:
  using Outputs = c10::SmallVector<const at::Tensor*, 8>;

  void add(const c10::IValue& value, const Outputs& outputs);
  void add(const at::Tensor& tensor, const Outputs& outputs);
  void add_bytes(const void* data, std::size_t size);

  c10::SmallVector<std::int64_t, 40> words_;
};

// Makes a plan by running the operator on stand-ins for the device tensors, filled with zeros or,
// if it rejects those, ones. Unlike a Meta kernel, that cannot disagree with the real call, and
// needs no Python. It throws if the arguments are bad whatever the data.
std::shared_ptr<const Plan> rehearse(const Operator& op, Values arguments);

}  // namespace softnpu
