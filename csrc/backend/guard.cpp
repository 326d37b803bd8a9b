#include "backend/guard.h"

#include "backend/handles.h"
#include "backend/memory.h"
#include "backend/warnings.h"
#include "chips/facts.h"
#include "compat/device_guard.h"
#include "runtime/capture.h"
#include "runtime/event.h"

namespace softnpu {
namespace {

Event& as_event(void* event) {
  return *static_cast<Event*>(event);
}

Device& device_at(int index) {
  return Runtime::get().device(resolve_device(index));
}

class Guard final : public compat::DeviceGuardInterface {
 public:
  c10::DeviceType type() const override { return kNpu; }

  // Autograd asks this of every backend, even in a program that uses only the CPU, so a bad
  // setting must wait for a real use of the device to be reported.
  c10::DeviceIndex deviceCount() const noexcept override {
    try {
      return static_cast<c10::DeviceIndex>(device_count());
    } catch (const std::exception&) {
      return 0;
    }
  }

  c10::Device getDevice() const override { return npu_device(current_device()); }
  void setDevice(c10::Device device) const override {
    if (device.has_index()) set_current_device(device.index());
  }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) restore_current_device(device.index());
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device previous = getDevice();
    setDevice(device);
    return previous;
  }
  void synchronizeDevice(c10::DeviceIndex index) const override { device_at(index).synchronize(); }

  std::vector<c10::ScalarType> supported_dtypes() const override {
    std::vector dtypes{c10::kBool, c10::kByte, c10::kChar,  c10::kShort,       c10::kInt,
                       c10::kLong, c10::kHalf, c10::kFloat, c10::kComplexFloat};
    if (current_chip().has(chips::kSupportsBFloat16)) dtypes.push_back(c10::kBFloat16);
    return dtypes;
  }

  c10::Stream getStream(c10::Device device) const override {
    return to_torch(current_stream(resolve_device(device)));
  }
  c10::Stream getDefaultStream(c10::Device device) const override {
    return to_torch(device_at(device.index()).default_stream());
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool high_priority) const override {
    return to_torch(device_at(device.index()).stream_from_pool(high_priority));
  }
  c10::Stream getNewStream(c10::Device device, int priority) const override {
    return getStreamFromGlobalPool(device, priority < 0);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    const c10::Stream previous = getStream(stream.device());
    set_current_stream(from_torch(stream));
    return previous;
  }
  void* getStreamNativeHandle(c10::Stream stream) const override { return &from_torch(stream); }
  bool queryStream(const c10::Stream& stream) const override {
    return Runtime::get().scheduler().query(from_torch(stream));
  }
  bool isStreamCapturing(const c10::Stream& stream) const override {
    return Capture::on(from_torch(stream)) != nullptr;
  }
  void synchronizeStream(const c10::Stream& stream) const override {
    note_synchronization();
    Runtime::get().scheduler().synchronize(from_torch(stream));
  }
  void recordDataPtrOnStream(const c10::DataPtr& data, const c10::Stream& stream) const override {
    record_stream(data, from_torch(stream));
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex bound_device,
              c10::EventFlag /*flag*/) const override {
    if (bound_device != -1 && bound_device != stream.device_index()) {
      throw Error(ErrorCode::kBadParameter, "Event device ", int{bound_device},
                  " does not match recording stream's device ", int{stream.device_index()}, ".");
    }
    Stream& target = from_torch(stream);
    if (*event == nullptr) *event = new Event(Runtime::get().scheduler());
    as_event(*event).record(target);
  }
  void destroyEvent(void* event, c10::DeviceIndex /*device*/) const noexcept override {
    delete static_cast<Event*>(event);
  }
  void block(void* event, const c10::Stream& stream) const override {
    if (event != nullptr) as_event(event).make_wait(from_torch(stream));
  }
  bool queryEvent(void* event) const override {
    return event == nullptr || as_event(event).query();
  }
  void synchronizeEvent(void* event) const override {
    if (event != nullptr) as_event(event).synchronize();
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex /*device*/) const override {
    TORCH_CHECK(start != nullptr && end != nullptr,
                "Both events must be recorded before calculating elapsed time.");
    return as_event(start).milliseconds_until(as_event(end));
  }
};

}  // namespace

const c10::impl::DeviceGuardImplInterface& device_guard() {
  static const auto* guard = new Guard;  // Never destroyed: events are freed during exit.
  return *guard;
}

}  // namespace softnpu
