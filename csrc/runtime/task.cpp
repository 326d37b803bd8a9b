#include "runtime/task.h"

#include <set>

namespace softnpu {

std::string_view kind_name(TaskKind kind) {
  switch (kind) {
    case TaskKind::kKernel:
      return "kernel";
    case TaskKind::kCopy:
      return "copy";
    case TaskKind::kFill:
      return "fill";
    case TaskKind::kCollective:
      return "collective";
    case TaskKind::kHostCallback:
      return "host_callback";
    case TaskKind::kEventRecord:
      return "event_record";
    case TaskKind::kEventWait:
      return "event_wait";
    case TaskKind::kGraphReplay:
      return "graph_replay";
    case TaskKind::kGraphUpdate:
      return "graph_update";
    case TaskKind::kInternal:
      break;
  }
  return "internal";
}

std::string_view intern(std::string_view text) {
  static std::mutex mutex;
  // Never destroyed: tasks may still run during exit.
  static auto& texts = *new std::set<std::string, std::less<>>;
  const std::lock_guard lock(mutex);
  const auto found = texts.find(text);
  return found != texts.end() ? *found : *texts.emplace(text).first;
}

}  // namespace softnpu
