// The race checker's record of what happened before some point: for each stream, and for the host,
// how many of its steps are known to be over.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace softnpu {

class VectorClock {
 public:
  std::uint64_t operator[](std::size_t actor) const {
    return actor < steps_.size() ? steps_[actor] : 0;
  }

  void tick(std::size_t actor) {
    if (actor >= steps_.size()) steps_.resize(actor + 1);
    ++steps_[actor];
  }

  void join(const VectorClock& other) {
    steps_.resize(std::max(steps_.size(), other.steps_.size()));
    for (std::size_t actor = 0; actor < other.steps_.size(); ++actor)
      steps_[actor] = std::max(steps_[actor], other.steps_[actor]);
  }

 private:
  std::vector<std::uint64_t> steps_;
};

}  // namespace softnpu
