#include "backend/generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include <array>
#include <cstring>
#include <mutex>

#include "backend/handles.h"
#include "runtime/capture.h"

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
  void set_current_seed(std::uint64_t seed) override { restore({.seed = seed}); }
  std::uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(true));
    return state_.seed;
  }

  std::uint64_t get_offset() const override { return *cursor(); }
  void set_offset(std::uint64_t offset) override { restore({state_.seed, offset}); }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase bytes = at::detail::empty_cpu({sizeof state_}, at::kByte);
    const RandomState state{state_.seed, *cursor()};
    std::memcpy(bytes.mutable_data_ptr(), &state, sizeof state);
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
    restore({words[0], words[1]});
  }

  void start_from(std::uint64_t seed) { state_ = {.seed = seed}; }
  RandomState advance(std::uint64_t steps) {
    const std::lock_guard lock(mutex_);
    return {state_.seed, std::exchange(state_.offset, state_.offset + steps)};
  }

 private:
  // Under capture, the offset is the graph's own and starts at 0.
  std::uint64_t* cursor() const {
    auto& self = const_cast<DeviceGenerator&>(*this);
    GraphRandom* graph = GraphRandom::capturing_on(device().index());
    return graph != nullptr ? &graph->share_of(self).offset : &self.state_.offset;
  }

  void restore(RandomState state) {
    TORCH_CHECK(state.offset % kOffsetStep == 0, "offset must be a multiple of 4, but got ",
                state.offset);
    std::uint64_t* offset = cursor();
    if (offset != &state_.offset && state.seed != state_.seed) {
      throw Error(ErrorCode::kNotSupported,
                  "NPUGeneratorImpl::set_current_seed can be called during stream capture only if "
                  "new seed is the same as the original seed.");
    }
    state_.seed = state.seed;
    *offset = state.offset;
  }

  DeviceGenerator* clone_impl() const override {
    auto* copy = new DeviceGenerator(device().index());
    copy->state_ = state_;
    return copy;
  }

  RandomState state_{.seed = c10::default_rng_seed_val};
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
      all->at(index).get<DeviceGenerator>()->start_from(
          c10::detail::getNonDeterministicRandom(true));
    }
    return all;
  }();
  TORCH_CHECK(device < kMaxDevices, "Invalid device id ", device);
  return generators->at(resolve_device(device));
}

at::Generator new_generator(int device) {
  return at::make_generator<DeviceGenerator>(resolve_device(device));
}

PhiloxState::PhiloxState(const std::optional<at::Generator>& generator, int device) {
  auto* source =
      at::get_generator_or_default<DeviceGenerator>(generator, default_generator(device));
  if (GraphRandom* graph = GraphRandom::capturing_on(device)) {
    GraphRandom::Share& share = graph->share_of(*source);
    state_.offset = std::exchange(share.offset, share.offset + kOffsetStep);
    replay_ = share.replay;
  } else {
    state_ = source->advance(kOffsetStep);
  }
}

GraphRandom* GraphRandom::capturing_on(int device) {
  if (!Runtime::started() || device >= device_count()) return nullptr;
  Capture* capture = Capture::on(current_stream(device));
  return capture != nullptr ? std::any_cast<GraphRandom>(&capture->client_state) : nullptr;
}

GraphRandom::Share& GraphRandom::share_of(c10::GeneratorImpl& generator) {
  for (Share& share : shares_) {
    if (share.generator.unsafeGetGeneratorImpl() == &generator) return share;
  }
  return shares_.emplace_back(
      Share{at::Generator(c10::intrusive_ptr<c10::GeneratorImpl>::reclaim_copy(&generator))});
}

std::function<void()> GraphRandom::reserve_for_replay() const {
  std::vector<std::pair<std::shared_ptr<RandomState>, RandomState>> starts;
  for (const Share& share : shares_) {
    starts.emplace_back(share.replay,
                        share.generator.get<DeviceGenerator>()->advance(share.offset));
  }
  return [starts = std::move(starts)] {
    for (const auto& [replay, start] : starts) *replay = start;
  };
}

std::uint64_t PhiloxState::key() const {
  return scramble(scramble(seed()) + offset());
}

at::Generator PhiloxState::cpu_generator() const {
  // The twister's own seeding keeps 32 bits, with which two draws of a long run would coincide.
  at::mt19937_data_pod twister{.seed_ = seed(), .left_ = 1, .seeded_ = true, .next_ = 0};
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
