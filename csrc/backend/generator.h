// The device's random numbers. A generator is a seed and an offset, as on the chip; an operator
// reserves an offset at its launch, so the numbers do not depend on when its task runs.
#pragma once

#include <ATen/core/Generator.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>

namespace softnpu {

// These two do not start the runtime, so a program can seed without initialising the device.
const at::Generator& default_generator(int device);
at::Generator new_generator(int device);

struct RandomState {
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
};

// One operator's share of a generator. Under capture it counts from where each replay finds the
// generator, so only the operator's task may read it.
class PhiloxState {
 public:
  // Takes the device's default generator if none is given.
  PhiloxState(const std::optional<at::Generator>& generator, int device);
  PhiloxState(std::uint64_t seed, std::uint64_t offset) : state_{seed, offset} {}

  bool is_captured() const { return replay_ != nullptr; }
  std::uint64_t seed() const { return replay_ ? replay_->seed : state_.seed; }
  std::uint64_t offset() const { return (replay_ ? replay_->offset : 0) + state_.offset; }

  // Bits that follow from the seed and the offset alone, and differ widely between draws.
  std::uint64_t key() const;
  // A private generator whose numbers follow from the key.
  at::Generator cpu_generator() const;

 private:
  RandomState state_;
  std::shared_ptr<const RandomState> replay_;
};

// The generators that a graph draws from.
class GraphRandom {
 public:
  struct Share {
    at::Generator generator;
    std::uint64_t offset = 0;  // How far a replay advances it.
    std::shared_ptr<RandomState> replay = std::make_shared<RandomState>();
  };

  // Returns null unless the device's current stream is being captured.
  static GraphRandom* capturing_on(int device);
  Share& share_of(c10::GeneratorImpl& generator);
  // Advances the generators by one replay's worth, and returns a function that the replay must call
  // before its first task.
  std::function<void()> reserve_for_replay() const;

 private:
  std::deque<Share> shares_;
};

}  // namespace softnpu
