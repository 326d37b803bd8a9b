#include "runtime/trace.h"

#include <utility>

namespace softnpu {

std::vector<TracedTask> Trace::take() {
  const std::lock_guard lock(mutex_);
  return std::exchange(tasks_, {});
}

void Trace::task_launched(const Stream& stream, Task& task) {
  if (task.kind == TaskKind::kInternal || task.origin.replayed) return;
  const std::lock_guard lock(mutex_);
  tasks_.push_back(
      {task.name, task.kind, stream.device(), stream.id(), task.tensors, task.origin.site});
}

}  // namespace softnpu
