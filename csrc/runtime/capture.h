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
  // Takes the streams out of capture, whether or not it was finished.
  ~Capture() override;
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;

  // Null if the stream is not being captured.
  static Capture* on(const Stream& stream) {
    return dynamic_cast<Capture*>(stream.recorder.load());
  }
  // Throws if the mode of an open capture forbids a blocking copy. `stream` is the copy's, if it
  // has one.
  static void check_blocking_copy(const Stream* stream = nullptr);

  const Stream& origin() const { return *streams_.front().stream; }
  void begin_group(Stream& stream);
  std::shared_ptr<MarkedGroup> end_group(Stream& stream);
  // Call it once. Throws if a stream was not joined back.
  std::unique_ptr<Graph> finish();

  void record(Stream& stream, Task& task) override;
  std::shared_ptr<const MemoryPool> pool() const override { return pool_; }

  std::any client_state;  // The client's own, such as the graph's random generators.

 private:
  // For each branch, how many of its steps are known to come earlier.
  using Clock = std::map<std::size_t, std::size_t>;

  // A stream in the capture. Its index is that of its branch in the graph.
  struct CapturedStream {
    Stream* stream;
    Clock clock;
    std::vector<Task> pending;  // The tasks since its last event, which become one group.
    bool in_group = false;
  };

  std::size_t branch_of(Stream& stream);
  void flush(std::size_t branch, std::shared_ptr<TaskGroup> group = nullptr);
  void detach();

  Scheduler& scheduler_;
  std::shared_ptr<const MemoryPool> pool_;
  std::unique_ptr<Graph> graph_;
  const CaptureMode mode_;
  const std::thread::id thread_ = std::this_thread::get_id();
  std::vector<CapturedStream> streams_;
  std::map<std::shared_ptr<Signal>, Clock> events_;
};

}  // namespace softnpu
