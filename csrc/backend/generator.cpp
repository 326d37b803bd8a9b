#include "backend/generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include <array>
#include <cstring>
#include <mutex>

#include "backend/handles.h"

namespace softnpu {
namespace {

// The chip's Philox generator yields four numbers a step.
constexpr std::uint64_t kOffsetStep = 4;

class DeviceGenerator final : public c10::GeneratorImpl {
 public:
  explicit DeviceGenerator(int device)
      : GeneratorImpl(npu_device(device), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {}

  static c10::DeviceType device_type() { return kNpu; }

  std::uint64_t current_seed() const override { return state_.seed; }
  void set_current_seed(std::uint64_t seed) override { state_ = {.seed = seed}; }
  std::uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(true));
    return state_.seed;
  }

  std::uint64_t get_offset() const override { return state_.offset; }
  void set_offset(std::uint64_t offset) override {
    TORCH_CHECK(offset % kOffsetStep == 0, "offset must be a multiple of 4, but got ", offset);
    state_.offset = offset;
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase bytes = at::detail::empty_cpu({sizeof state_}, at::kByte);
    std::memcpy(bytes.mutable_data_ptr(), &state_, sizeof state_);
    return bytes.getIntrusivePtr();
  }
  void set_state(const c10::TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    const auto size = static_cast<std::size_t>(bytes.numel());
    TORCH_CHECK(size == sizeof state_ || size == sizeof state_.seed,
                "RNG state is wrong size: expected 16 bytes, or 8 for a seed alone, but got ",
                size);
    std::array<std::uint64_t, 2> words{};
    std::memcpy(words.data(), bytes.data(), size);
    set_offset(words[1]);
    state_.seed = words[0];
  }

 private:
  struct State {
    std::uint64_t seed = c10::default_rng_seed_val;
    std::uint64_t offset = 0;
  };

  DeviceGenerator* clone_impl() const override {
    auto* copy = new DeviceGenerator(device().index());
    copy->state_ = state_;
    return copy;
  }

  State state_;
};

// SplitMix64's output function.
std::uint64_t scramble(std::uint64_t word) {
  word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
  word = (word ^ word >> 27) * 0x94d049bb133111eb;
  return word ^ word >> 31;
}

}  // namespace

const at::Generator& default_generator(int device) {
  static const auto* generators = [] {
    auto* all = new std::array<at::Generator, kMaxDevices>;  // Never destroyed: Python holds them.
    for (int index = 0; index < kMaxDevices; ++index) {
      all->at(index) = new_generator(index);
      all->at(index).seed();
    }
    return all;
  }();
  TORCH_CHECK(device < kMaxDevices, "Invalid device id ", device);
  return generators->at(resolve_device(device));
}

at::Generator new_generator(int device) {
  return at::make_generator<DeviceGenerator>(resolve_device(device));
}

Draw::Draw(const std::optional<at::Generator>& generator, int device) {
  auto* source =
      at::get_generator_or_default<DeviceGenerator>(generator, default_generator(device));
  const std::lock_guard lock(source->mutex_);
  seed_ = source->current_seed();
  offset_ = source->get_offset();
  source->set_offset(offset_ + kOffsetStep);
}

std::uint64_t Draw::key() const {
  return scramble(scramble(seed_) + offset_);
}

at::Generator Draw::cpu_generator() const {
  // The twister's own seeding keeps 32 bits, with which two draws of a long run would coincide.
  at::mt19937_data_pod twister{.seed_ = seed_, .left_ = 1, .seeded_ = true, .next_ = 0};
  std::uint64_t counter = key();
  for (std::uint32_t& word : twister.state_) {
    counter += 0x9e3779b97f4a7c15;
    word = static_cast<std::uint32_t>(scramble(counter));
  }
  at::Generator generator = at::detail::createCPUGenerator();
  auto* cpu = generator.get<at::CPUGeneratorImpl>();
  at::mt19937 engine = cpu->engine();
  engine.set_data(twister);
  cpu->set_engine(engine);
  return generator;
}

}  // namespace softnpu
