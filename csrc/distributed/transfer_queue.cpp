#include "distributed/transfer_queue.h"

#include <c10/core/StreamGuard.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <thread>

#include "backend/format/relayout.h"
#include "backend/handles.h"
#include "backend/launch.h"
#include "backend/memory.h"
#include "runtime/findings.h"
#include "runtime/wait_hook.h"

namespace softnpu {
namespace {

struct AllQueues {
  std::mutex mutex;
  std::set<const TransferQueue*> live;
  std::vector<Worker> spare_workers;
};

AllQueues& all_queues() {
  static auto* all = new AllQueues;  // Never destroyed: groups are freed during exit.
  return *all;
}

std::string_view task_name(Collective collective) {
  switch (collective) {
    case Collective::kBarrier:
      return "HcclBarrier";
    case Collective::kBroadcast:
      return "HcclBroadcast";
    case Collective::kAllReduce:
      return "HcclAllReduce";
    case Collective::kReduce:
      return "HcclReduce";
    case Collective::kAllGather:
      return "HcclAllGather";
    case Collective::kGather:
      return "HcclGather";
    case Collective::kScatter:
      return "HcclScatter";
    case Collective::kReduceScatter:
      return "HcclReduceScatter";
    case Collective::kAllToAll:
      return "HcclAlltoAll";
    case Collective::kSend:
      return "HcclSend";
    case Collective::kRecv:
      break;
  }
  return "HcclRecv";
}

// The size of the whole buffer, as collective benchmarks count it: what an all-gather puts
// together, what a reduce-scatter takes apart, and the one tensor of any other.
std::size_t bytes_of_buffer(const Transfer& transfer) {
  const auto bytes = [](const at::Tensor& tensor) {
    return tensor.defined() ? tensor.nbytes() : 0;
  };
  const auto total = [&](const ByRank& tensors) {
    return std::transform_reduce(tensors.begin(), tensors.end(), std::size_t{0}, std::plus(),
                                 bytes);
  };
  const bool sends_copies = transfer.collective == Collective::kBroadcast ||
                            transfer.collective == Collective::kAllGather;
  const std::size_t sent =
      sends_copies ? std::max(bytes(transfer.sends.front()), bytes(transfer.sends.back()))
                   : total(transfer.sends);
  return std::max({bytes(transfer.input), sent, total(transfer.receives)});
}

// The report's tallies are by the collective and the number of ranks, which goes in as the rule.
void log_collective(const Transfer& transfer) {
  if (!are_findings_logged()) return;
  LoggedFinding tally{.kind = "collective-calls",
                      .operation = task_name(transfer.collective),
                      .rule = intern(std::to_string(transfer.sends.size()))};
  log_finding(tally);
  tally.kind = "collective-bytes";
  tally.amount = bytes_of_buffer(transfer);
  if (tally.amount > 0) log_finding(tally);
}

template <typename Done>
bool poll(std::chrono::duration<double> patience, const Done& done) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    nap_through_hook([] { std::this_thread::sleep_for(std::chrono::milliseconds(1)); });
  }
  return true;
}

}  // namespace

StreamWork::StreamWork(const std::vector<c10::intrusive_ptr<StreamWork>>& parts)
    : stream_(parts.at(0)->stream_) {
  for (const auto& part : parts) {
    for (const Event& event : part->events_) events_.push_back(event);
    results_.insert(results_.end(), part->results_.begin(), part->results_.end());
    recorded_.insert(recorded_.end(), part->recorded_.begin(), part->recorded_.end());
  }
}

bool StreamWork::isCompleted() {
  return std::ranges::all_of(events_, &Event::query);
}

void StreamWork::synchronize() {
  for (const Event& event : events_) event.make_wait(current_stream(stream_->device()));
  // The memory can then be reused at once, however late the collective runs. Source:
  // Ascend/pytorch, torch_npu/csrc/distributed/ProcessGroupHCCL.cpp.
  for (const auto& [weak, stream] : recorded_) {
    if (const auto storage = weak.lock()) erase_stream(storage->data_ptr(), *stream);
  }
  c10d::Work::synchronize();
}

bool StreamWork::wait(std::chrono::milliseconds timeout) {
  if (stream_ == nullptr) return true;
  if (timeout != kNoTimeout && !poll(timeout, [&] { return isCompleted(); })) {
    throw Error(ErrorCode::kTimeout, "The collective did not finish within the ", timeout.count(),
                " ms that wait() was given.");
  }
  synchronize();
  if (blocks_host_ || timeout != kNoTimeout ||
      (Runtime::get().settings().scheduler.launch_blocking && stream_->recorder == nullptr)) {
    for (const Event& event : events_) event.synchronize();
  }
  return true;
}

// As with NCCL, the future is complete at once, and makes the stream of whoever takes its value
// wait.
c10::intrusive_ptr<c10::ivalue::Future> StreamWork::getFuture() {
  const std::lock_guard lock(mutex_);
  if (future_) return future_;
  c10::OptionalStreamGuard guard;
  std::vector<c10::Device> devices;
  if (stream_ != nullptr) {
    guard.reset_stream(to_torch(*stream_));
    devices.push_back(npu_device(stream_->device()));
    for (const Event& event : events_) event.make_wait(*stream_);
  }
  future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), devices);
  future_->markCompleted(results_);
  return future_;
}

TransferQueue::TransferQueue() {
  Scheduler& scheduler = Runtime::get().scheduler();
  const std::lock_guard lock(all_queues().mutex);
  std::vector<Worker>& spare = all_queues().spare_workers;
  if (spare.empty()) spare.push_back(scheduler.add_worker());
  worker_ = spare.back();
  spare.pop_back();
  all_queues().live.insert(this);
}

TransferQueue::~TransferQueue() {
  if (Runtime::in_bad_fork()) return;
  for (const auto& [device, stream] : streams_)
    Runtime::get().device(device).release_stream(*stream);
  const std::lock_guard lock(all_queues().mutex);
  if (is_idle()) all_queues().spare_workers.push_back(worker_);
  all_queues().live.erase(this);
}

Stream& TransferQueue::stream_on(int device) {
  Stream*& stream = streams_[device];
  if (stream == nullptr) stream = &Runtime::get().device(device).acquire_stream();
  if (Stream* previous = last_used_.exchange(stream); previous != nullptr && previous != stream) {
    Event handover(Runtime::get().scheduler());
    handover.record(*previous);
    handover.make_wait(*stream);
  }
  return *stream;
}

c10::intrusive_ptr<StreamWork> TransferQueue::launch(int device,
                                                     std::shared_ptr<Communicator> communicator,
                                                     Transfer transfer,
                                                     std::vector<at::Tensor> results) {
  Runtime::get().device(device);
  Stream& stream = stream_on(device);
  Launch launch(task_name(transfer.collective), stream, TaskKind::kCollective);
  log_collective(transfer);
  const bool blocks_host = transfer.collective == Collective::kBarrier;
  PlainViews views(PlainViews::Overlap::kAllowed);
  bool writes_packed = false;
  std::vector<at::Tensor> held;
  const auto to_host = [&](at::Tensor& tensor, bool written) {
    if (!tensor.defined()) return;
    writes_packed |= written && is_packed(tensor);
    const at::Tensor plain =
        held.emplace_back(written ? views.writes(tensor) : views.reads(tensor));
    record_stream(plain.storage().data_ptr(), stream);
    tensor = written ? launch.writes(plain) : launch.reads(plain);
  };
  to_host(transfer.reduced, true);
  for (at::Tensor& tensor : transfer.receives) to_host(tensor, true);
  to_host(transfer.input, false);
  for (at::Tensor& tensor : transfer.sends) to_host(tensor, false);

  if (DryRunNotes* notes = launch.dry_run_notes()) {
    // The ranks still compare their calls.
    Transfer skipped = transfer;
    skipped.is_skipped = true;
    notes->when_skipped = [communicator, skipped = std::move(skipped)] {
      const HostScope alone({.threads = 1});
      communicator->run(skipped);
    };
  }
  Event done = run_blocking(
      launch, [communicator = std::move(communicator), transfer = std::move(transfer)] {
        const HostScope alone({.threads = 1});  // The other cores are the executor's.
        if (!communicator->run(transfer)) throw NothingReceived();
      });
  if (writes_packed) {
    done.make_wait(current_stream(device));
    views.pack_written();
    done.record(current_stream(device));
  }
  auto work = c10::make_intrusive<StreamWork>(stream, done, std::move(results), blocks_host);
  static const bool erases = environment("MULTI_STREAM_MEMORY_REUSE") != "0";
  for (std::size_t index = 0; erases && index < held.size(); ++index) {
    if (index == 0 || !held[index].is_alias_of(held[index - 1]))
      work->erase_stream_at_wait(held[index].storage());
  }
  return work;
}

c10::intrusive_ptr<StreamWork> TransferQueue::launch_kernel(
    int device, std::string_view name, std::shared_ptr<Communicator> communicator,
    const PrepareKernel& prepare) {
  Stream& stream = stream_on(device);
  Launch launch(name, stream, TaskKind::kCollective);
  // Ranks might not agree on whether it is small, and there may be no others.
  if (DryRunNotes* notes = launch.dry_run_notes()) notes->runs = DryRunNotes::Runs::kNever;
  Event done = run_blocking(launch, [communicator = std::move(communicator),
                                     body = prepare(launch)] { body(*communicator); });
  return c10::make_intrusive<StreamWork>(stream, done, std::vector<at::Tensor>(), false);
}

Event TransferQueue::run_blocking(Launch& launch, std::function<void()> body) {
  Event ready(Runtime::get().scheduler());
  Event done(Runtime::get().scheduler());
  ready.record(current_stream(launch.stream().device()));
  launch.block_between(ready, done, worker_);
  launch.run(std::move(body));
  return done;
}

// The query also tells the lazy schedule to run what is queued.
bool TransferQueue::is_idle() const {
  Stream* stream = last_used_;
  return stream == nullptr || stream->recorder != nullptr ||
         Runtime::get().scheduler().query(*stream);
}

void TransferQueue::drain() const {
  poll(Runtime::get().settings().scheduler.stall_timeout, [&] { return is_idle(); });
}

void TransferQueue::drain_all() {
  if (!Runtime::started()) return;
  poll(Runtime::get().settings().scheduler.stall_timeout, [] {
    const std::lock_guard lock(all_queues().mutex);
    return std::ranges::all_of(all_queues().live, &TransferQueue::is_idle);
  });
}

}  // namespace softnpu
