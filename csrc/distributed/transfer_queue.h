// Runs transfers as tasks. They block while they wait for other ranks, so each queue has a stream
// and a thread of its own.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "distributed/communicator.h"
#include "runtime/event.h"

namespace softnpu {

class Launch;

// Declares the memory of a task that both computes and communicates, and returns its body.
using PrepareKernel = std::function<std::function<void(Communicator&)>(Launch&)>;

// A Work that is complete once its events are. wait() makes the current stream wait, not the host.
class StreamWork final : public c10d::Work {
 public:
  StreamWork(Stream& stream, Event done, std::vector<at::Tensor> results, bool blocks_host)
      : stream_(&stream),
        events_{std::move(done)},
        results_(std::move(results)),
        blocks_host_(blocks_host) {}
  // For a transfer that has already run on the host.
  explicit StreamWork(std::vector<at::Tensor> results) : results_(std::move(results)) {}
  // A Work that is complete once all of these are. There must be at least one.
  explicit StreamWork(const std::vector<c10::intrusive_ptr<StreamWork>>& parts);

  // The storage was recorded on this Work's stream. Waiting undoes that.
  void erase_stream_at_wait(const c10::Storage& storage) {
    recorded_.emplace_back(storage.getWeakStorageImpl(), stream_);
  }

  bool isCompleted() override;
  void synchronize() override;
  void blockCurrentStream() override { synchronize(); }
  // With a timeout, and for a barrier, the host waits too.
  bool wait(std::chrono::milliseconds timeout) override;
  std::vector<at::Tensor> result() override { return results_; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;

 private:
  Stream* stream_ = nullptr;
  std::vector<Event> events_;
  std::vector<at::Tensor> results_;
  std::vector<std::pair<c10::weak_intrusive_ptr<c10::StorageImpl>, const Stream*>> recorded_;
  bool blocks_host_ = false;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

// Runs transfers in the order of their launch, each after the work on its caller's stream.
class TransferQueue {
 public:
  TransferQueue();
  ~TransferQueue();
  TransferQueue(const TransferQueue&) = delete;
  TransferQueue& operator=(const TransferQueue&) = delete;

  // The transfer's tensors are on the device. Only one thread may launch at a time.
  c10::intrusive_ptr<StreamWork> launch(int device, std::shared_ptr<Communicator> communicator,
                                        Transfer transfer, std::vector<at::Tensor> results);
  // The caller's stream must wait for the result at once, since nothing else keeps the memory.
  c10::intrusive_ptr<StreamWork> launch_kernel(int device, std::string_view name,
                                               std::shared_ptr<Communicator> communicator,
                                               const PrepareKernel& prepare);

  // Waits for what is queued, for at most SOFTNPU_TIMEOUT.
  void drain() const;
  // Peers may still need what this process has queued, so exit calls this.
  static void drain_all();

 private:
  Stream& stream_on(int device);
  // Runs `body` after the work on the current stream. The event follows it.
  Event run_blocking(Launch& launch, std::function<void()> body);
  bool is_idle() const;

  Worker worker_;
  std::map<int, Stream*> streams_;
  std::atomic<Stream*> last_used_ = nullptr;
};

}  // namespace softnpu
