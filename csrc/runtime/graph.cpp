#include "runtime/graph.h"

#include <unordered_map>
#include <utility>

namespace softnpu {

Graph::~Graph() {
  for (const Branch& branch : branches_) device_.release_stream(*branch.stream);
}

void Graph::replay(Stream& stream, std::function<void()> prologue) {
  if (stream.recorder != nullptr) {
    throw Error(ErrorCode::kNotSupported, "Cannot replay a graph during NPU graph capture.");
  }
  std::vector<std::pair<Stream*, Task>> tasks;
  tasks.reserve(nodes_.size() + 2);
  tasks.emplace_back(&stream, Task{.name = "GraphReplay",
                                   .kind = TaskKind::kGraphReplay,
                                   .body = std::move(prologue),
                                   .awaits = last_replay_done_});

  // The forks and joins of each replay are new signals, so that replays can queue up.
  std::unordered_map<const Signal*, std::shared_ptr<Signal>> renewed;
  for (const Node& node : nodes_) {
    Task task = node.task;
    task.origin.replayed = true;
    if (task.raises && !task.raises->lowered_by_wait) {
      task.raises = renewed[node.task.raises.get()] =
          std::make_shared<Signal>(Signal{.label = "an Event of its graph"});
    }
    if (const auto found = renewed.find(task.awaits.get()); found != renewed.end())
      task.awaits = found->second;
    tasks.emplace_back(node.branch == 0 ? &stream : branches_[node.branch].stream, std::move(task));
  }

  last_replay_done_ = std::make_shared<Signal>(Signal{.label = "the graph's last replay"});
  // Its body holds the pool, and with it the pinned blocks that the replay uses.
  tasks.emplace_back(&stream, Task{.name = "GraphEnd",
                                   .kind = TaskKind::kInternal,
                                   .body = [pool = pool_] {},
                                   .raises = last_replay_done_});
  scheduler_.launch_together(std::move(tasks));
}

}  // namespace softnpu
