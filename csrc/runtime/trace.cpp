#include "runtime/trace.h"

#include <atomic>
#include <mutex>
#include <utility>

namespace softnpu {
namespace {

struct OpenTraces {
  std::mutex mutex;
  std::vector<Trace*> traces;
  std::atomic<bool> any = false;  // Spares launches the lock when nothing is tracing.
};

OpenTraces& open_traces() {
  static auto* open = new OpenTraces;  // Never destroyed: threads may launch during exit.
  return *open;
}

}  // namespace

Trace::Trace() {
  OpenTraces& open = open_traces();
  const std::lock_guard lock(open.mutex);
  open.traces.push_back(this);
  open.any = true;
}

Trace::~Trace() {
  close();
}

void Trace::close() {
  OpenTraces& open = open_traces();
  const std::lock_guard lock(open.mutex);
  std::erase(open.traces, this);
  open.any = !open.traces.empty();
}

std::vector<TracedTask> Trace::take() {
  const std::lock_guard lock(open_traces().mutex);
  return std::exchange(tasks_, {});
}

void Trace::note(const TracedTask& task) {
  OpenTraces& open = open_traces();
  if (!open.any) return;
  const std::lock_guard lock(open.mutex);
  for (Trace* trace : open.traces) trace->tasks_.push_back(task);
}

}  // namespace softnpu
