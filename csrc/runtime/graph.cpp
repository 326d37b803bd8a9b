#include "runtime/graph.h"

#include <unordered_map>
#include <utility>

#include "runtime/trace.h"

namespace softnpu {

Graph::~Graph() {
  for (const Lane& lane : lanes_) device_.release_stream(*lane.stream);
}

void Graph::replay(Stream& stream, std::function<void()> prologue) {
  if (stream.recorder != nullptr) {
    throw Error(ErrorCode::kNotSupported, "Cannot replay a graph during NPU graph capture.");
  }
  Trace::note({"GraphReplay", stream.device(), stream.id()});
  std::vector<std::pair<Stream*, Task>> tasks;
  tasks.reserve(nodes_.size() + 2);
  tasks.emplace_back(
      &stream,
      Task{.name = "GraphStart", .body = std::move(prologue), .awaits = last_replay_done_});

  // The forks and joins of each replay are new signals, so that replays can queue up.
  std::unordered_map<const Signal*, std::shared_ptr<Signal>> renewed;
  for (const Node& node : nodes_) {
    Task task = node.task;
    if (task.raises && !task.raises->lowered_by_wait) {
      task.raises = renewed[node.task.raises.get()] =
          std::make_shared<Signal>(Signal{.label = "an Event of its graph"});
    }
    if (const auto found = renewed.find(task.awaits.get()); found != renewed.end())
      task.awaits = found->second;
    tasks.emplace_back(node.lane == 0 ? &stream : lanes_[node.lane].stream, std::move(task));
  }

  last_replay_done_ = std::make_shared<Signal>(Signal{.label = "the graph's last replay"});
  // Its body holds the pool, and with it the pinned blocks that the replay uses.
  tasks.emplace_back(
      &stream, Task{.name = "GraphEnd", .body = [pool = pool_] {}, .raises = last_replay_done_});
  scheduler_.launch_together(std::move(tasks));
}

}  // namespace softnpu
