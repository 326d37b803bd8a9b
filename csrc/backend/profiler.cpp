#include "backend/profiler.h"

#define FMT_HEADER_ONLY
#include <libkineto.h>
#include <output_base.h>

#include <algorithm>
#include <set>

#include "runtime/timeline.h"

namespace softnpu {
namespace {

using libkineto::ActivityType;

std::int64_t nanoseconds(Timeline::Clock::time_point time) {
  return std::chrono::nanoseconds(time.time_since_epoch()).count();
}

// Kineto writes names into its JSON without escaping them, and turns each backslash into a slash,
// so they cannot be escaped beforehand either. Characters that would break the file are replaced.
std::string safe_for_kineto(std::string_view name) {
  std::string safe(name);
  std::ranges::replace(safe, '"', '\'');
  std::ranges::replace(safe, '\\', '/');
  std::ranges::replace_if(
      safe, [](unsigned char code) { return code < ' '; }, ' ');
  return safe;
}

// Kineto also drops a name that is not ASCII. torch_npu.profiler restores a name from this form.
std::string in_hexadecimal(std::string_view name) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string digits;
  for (const unsigned char code : name) digits += {kDigits[code / 16], kDigits[code % 16]};
  return digits;
}

bool survives_kineto(std::string_view name) {
  return std::ranges::all_of(name, [](unsigned char code) {
    return code >= ' ' && code <= '~' && code != '"' && code != '\\';
  });
}

class Session final : public libkineto::IActivityProfilerSession {
 public:
  ~Session() override { Observers::detach(*timeline_); }

  void start() override { Observers::attach(timeline_); }
  void stop() override { Observers::detach(*timeline_); }
  void pushCorrelationId(std::uint64_t id) override { Timeline::enter_call(id); }
  void popCorrelationId() override { Timeline::leave_call(); }

  void processTrace(libkineto::ActivityLogger& logger) override {
    processTrace(
        logger, [](std::int32_t) { return nullptr; }, 0, 0);
  }

  void processTrace(libkineto::ActivityLogger& logger, libkineto::getLinkedActivityCallback call,
                    std::int64_t start, std::int64_t /*end*/) override {
    std::set<const Stream*> named;
    for (const Timeline::Span& span : timeline_->take()) {
      const Stream& stream = *span.stream;
      if (named.insert(&stream).second) {
        const int device = stream.device();
        logger.handleDeviceInfo({device, kAfterTheHost + device, "softnpu", concat("NPU ", device)},
                                start);
        logger.handleResourceInfo(
            {stream.id(), stream.id(), device, concat("stream ", stream.id())}, start);
      }
      buffer_->emplace_activity(buffer_->span, ActivityType::CONCURRENT_KERNEL,
                                safe_for_kineto(span.name));
      libkineto::GenericTraceActivity& activity = *buffer_->activities.back();
      activity.startTime = nanoseconds(span.start);
      activity.endTime = nanoseconds(span.end);
      activity.device = stream.device();
      activity.resource = stream.id();
      activity.linked = call(static_cast<std::int32_t>(span.caller));
      activity.addMetadataQuoted("kind", std::string(kind_name(span.kind)));
      if (!survives_kineto(span.name))
        activity.addMetadataQuoted("name bytes", in_hexadecimal(span.name));
      activity.addMetadata("device", stream.device());
      activity.addMetadata("stream", stream.id());
      activity.log(logger);
    }
  }

  std::unique_ptr<libkineto::CpuTraceBuffer> getTraceBuffer() override {
    return std::move(buffer_);
  }
  std::vector<std::string> errors() override { return {}; }
  // There may be several devices, so processTrace names them and their streams.
  std::unique_ptr<libkineto::DeviceInfo> getDeviceInfo() override { return nullptr; }
  std::vector<libkineto::ResourceInfo> getResourceInfos() override { return {}; }

 private:
  static constexpr std::int64_t kAfterTheHost = 5'000'000;  // Above any process id.

  std::shared_ptr<Timeline> timeline_ = std::make_shared<Timeline>();
  std::unique_ptr<libkineto::CpuTraceBuffer> buffer_ =
      std::make_unique<libkineto::CpuTraceBuffer>();
};

class Profiler final : public libkineto::IActivityProfiler {
 public:
  const std::string& name() const override { return name_; }
  const std::set<ActivityType>& availableActivities() const override { return activities_; }

  std::unique_ptr<libkineto::IActivityProfilerSession> configure(
      const std::set<ActivityType>& wanted, const libkineto::Config& /*config*/) override {
    return wanted.contains(ActivityType::CONCURRENT_KERNEL) ? std::make_unique<Session>() : nullptr;
  }
  std::unique_ptr<libkineto::IActivityProfilerSession> configure(
      std::int64_t /*start*/, std::int64_t /*duration*/, const std::set<ActivityType>& wanted,
      const libkineto::Config& config) override {
    return configure(wanted, config);
  }

 private:
  std::string name_ = "softnpu";
  std::set<ActivityType> activities_{ActivityType::CONCURRENT_KERNEL};
};

}  // namespace

// PyTorch's own registry for a PrivateUse1 profiler only forwards to this, and older versions lack
// it.
void install_profiler() {
  libkineto::api().registerProfilerFactory([] { return std::make_unique<Profiler>(); });
}

}  // namespace softnpu
