// The key under which a call's plan is cached: everything about the call that a shape function
// may depend on. That leaves out the tensors' data and the values of scalars, so a learning rate
// that changes at each step finds the same plan.
#pragma once

#include <memory>

#include "backend/bridge/plan.h"

namespace softnpu {

class Signature {
 public:
  Signature(const Operator& op, Values arguments);

  // Each thread has a bounded cache of its own. Null if it has no plan for this signature.
  std::shared_ptr<const Plan> cached_plan() const;
  void cache_plan(std::shared_ptr<const Plan> plan) const;

  bool operator==(const Signature& other) const { return words_ == other.words_; }
  std::size_t hash() const;

 private:
  using Outputs = c10::SmallVector<const at::Tensor*, 8>;

  void add(const c10::IValue& value, const Outputs& outputs);
  void add(const at::Tensor& tensor, const Outputs& outputs);

  c10::SmallVector<std::int64_t, 40> words_;
};

}  // namespace softnpu
