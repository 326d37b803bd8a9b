// The device's random numbers. A generator is a seed and an offset, as on the chip; an operator
// reserves an offset at its launch, so the numbers do not depend on when its task runs.
#pragma once

#include <ATen/core/Generator.h>

#include <cstdint>
#include <optional>

namespace softnpu {

// Neither starts the runtime, so seeding is not a use of the device.
const at::Generator& default_generator(int device);
at::Generator new_generator(int device);

// One operator's share of a generator.
class Draw {
 public:
  // Takes the device's default generator if none is given.
  Draw(const std::optional<at::Generator>& generator, int device);
  Draw(std::uint64_t seed, std::uint64_t offset) : seed_(seed), offset_(offset) {}

  std::uint64_t seed() const { return seed_; }
  std::uint64_t offset() const { return offset_; }

  // Bits that follow from the seed and the offset alone, and differ widely between draws.
  std::uint64_t key() const;
  // A private generator whose numbers follow from the key.
  at::Generator cpu_generator() const;

 private:
  std::uint64_t seed_;
  std::uint64_t offset_;
};

}  // namespace softnpu
