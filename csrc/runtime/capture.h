// A capture in progress. It belongs to streams, not to a thread: it starts on one, and takes in
// each that waits for an event recorded in it.
#pragma once

#include <any>
#include <map>
#include <memory>
#include <thread>
#include <vector>

#include "runtime/graph.h"

namespace softnpu {

// Who may make a blocking copy on a stream outside the capture: nobody, other threads, or anyone.
enum class CaptureMode { kGlobal, kThreadLocal, kRelaxed };

class Capture final : public Recorder {
 public:
  Capture(Device& device, Scheduler& scheduler, Stream& origin,
          std::shared_ptr<const MemoryPool> pool, CaptureMode mode = CaptureMode::kGlobal);
  // Frees the streams, whether or not it was finished.
  ~Capture() override;
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;

  // Null if the stream is not being captured.
  static Capture* on(const Stream& stream) {
    return dynamic_cast<Capture*>(stream.recorder.load());
  }
  // Throws if a capture forbids one on this stream, or outside any.
  static void check_blocking_copy(const Stream* stream = nullptr);

  const Stream& origin() const { return *lanes_.front().stream; }
  void begin_group(Stream& stream);
  std::shared_ptr<MarkedGroup> end_group(Stream& stream);
  // Call it once. Throws if a stream was not joined back.
  std::unique_ptr<Graph> finish();

  void record(Stream& stream, Task& task) override;
  std::shared_ptr<const MemoryPool> pool() const override { return pool_; }

  std::any client_state;

 private:
  // For each lane, how many of its steps are known to come earlier.
  using Clock = std::map<std::size_t, std::size_t>;

  struct Lane {
    Stream* stream;
    Clock clock;
    std::vector<Task> pending;  // Since its last event.
    bool in_group = false;
  };

  std::size_t lane_of(Stream& stream);
  void flush(std::size_t lane, std::shared_ptr<TaskGroup> group = nullptr);
  void detach();

  Scheduler& scheduler_;
  std::shared_ptr<const MemoryPool> pool_;
  std::unique_ptr<Graph> graph_;
  const CaptureMode mode_;
  const std::thread::id thread_ = std::this_thread::get_id();
  std::vector<Lane> lanes_;
  std::map<std::shared_ptr<Signal>, Clock> events_;
};

}  // namespace softnpu
