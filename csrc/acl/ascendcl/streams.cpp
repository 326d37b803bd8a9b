// Streams and events.

#include "acl/acl.h"
#include "acl/handles.h"
#include "runtime/event.h"

using namespace softnpu;
using namespace softnpu::acl;

namespace {

using CreatedStreams = Handles<Stream*>;
using Events = Handles<Event>;

Scheduler& scheduler() {
  return Runtime::get().scheduler();
}

}  // namespace

Stream& softnpu::acl::stream_of(aclrtStream handle) {
  if (handle == nullptr) {
    const int device = chosen_device();
    return Runtime::get().device(device).default_stream();
  }
  // PyTorch's handles are the streams' addresses.
  for (int device = 0; Runtime::started() && device < device_count(); ++device) {
    if (Stream* stream = Runtime::get().device(device).stream_at(handle)) return *stream;
  }
  return **CreatedStreams::get(handle, "stream");
}

aclError aclrtCreateStream(aclrtStream* stream) {
  return aclrtCreateStreamWithConfig(stream, 0, 0);
}

aclError aclrtCreateStreamWithConfig(aclrtStream* stream, uint32_t /*priority*/, uint32_t flag) {
  return guarded([&] {
    aclrtStream& result = slot(stream, "stream");
    require((flag & ~(ACL_STREAM_FAST_LAUNCH | ACL_STREAM_FAST_SYNC)) == 0,
            ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "softnpu does not implement the stream flag ", flag,
            ".");
    const int device = chosen_device();
    result = CreatedStreams::add(&Runtime::get().device(device).acquire_stream());
  });
}

aclError aclrtDestroyStream(aclrtStream stream) {
  return guarded([&] {
    Stream& destroyed = **CreatedStreams::take(stream, "stream");
    Runtime::get().device(destroyed.device()).release_stream(destroyed);
  });
}

aclError aclrtSynchronizeStream(aclrtStream stream) {
  return guarded([&] {
    Stream& awaited = stream_of(stream);
    scheduler().synchronize(awaited);
  });
}

aclError aclrtStreamQuery(aclrtStream stream, aclrtStreamStatus* status) {
  return guarded([&] {
    Stream& asked = stream_of(stream);
    slot(status, "status") =
        scheduler().query(asked) ? ACL_STREAM_STATUS_COMPLETE : ACL_STREAM_STATUS_NOT_READY;
  });
}

aclError aclrtCreateEvent(aclrtEvent* event) {
  return aclrtCreateEventWithFlag(event, 0);
}

aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t flag) {
  return guarded([&] {
    aclrtEvent& result = slot(event, "event");
    require(
        (flag & ~(ACL_EVENT_SYNC | ACL_EVENT_CAPTURE_STREAM_PROGRESS | ACL_EVENT_TIME_LINE)) == 0,
        ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "softnpu does not implement the event flag ", flag, ".");
    chosen_device();
    result = Events::add(Event(scheduler()));
  });
}

aclError aclrtCreateEventExWithFlag(aclrtEvent* event, uint32_t flag) {
  return aclrtCreateEventWithFlag(event, flag);
}

aclError aclrtDestroyEvent(aclrtEvent event) {
  return guarded([&] { Events::take(event, "event"); });
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) {
  return guarded([&] { Events::get(event, "event")->record(stream_of(stream)); });
}

// Waits keep the record that they saw, so forgetting it need not queue behind them.
aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream) {
  return guarded([&] {
    stream_of(stream);
    Events::get(event, "event")->reset();
  });
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) {
  return guarded([&] { Events::get(event, "event")->make_wait(stream_of(stream)); });
}

aclError aclrtSynchronizeEvent(aclrtEvent event) {
  return guarded([&] { Events::get(event, "event")->synchronize(); });
}

aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus* status) {
  return guarded([&] {
    slot(status, "status") = Events::get(event, "event")->query()
                                 ? ACL_EVENT_RECORDED_STATUS_COMPLETE
                                 : ACL_EVENT_RECORDED_STATUS_NOT_READY;
  });
}

aclError aclrtEventElapsedTime(float* milliseconds, aclrtEvent start, aclrtEvent end) {
  return guarded([&] {
    slot(milliseconds, "milliseconds") = static_cast<float>(
        Events::get(start, "start")->milliseconds_until(*Events::get(end, "end")));
  });
}
