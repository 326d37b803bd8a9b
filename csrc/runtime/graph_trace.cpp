// Draws a graph: a track for each stream, an arrow for each wait, a bar around each marked group.

#include <unordered_map>

#include "runtime/chrome_trace.h"
#include "runtime/graph.h"

namespace softnpu {

void Graph::write_trace(std::ostream& out) const {
  constexpr double kStep = 10;
  constexpr double kGap = 1;
  ChromeTrace trace(out);
  const int device = branches_.front().stream->device();
  for (const Branch& branch : branches_) trace.name_track({device, branch.captured_stream});

  std::vector<double> now(branches_.size());
  std::unordered_map<const Signal*, std::pair<ChromeTrace::Track, double>> records;
  int groups = 0;
  for (const Node& node : nodes_) {
    const ChromeTrace::Track track{device, branches_[node.branch].captured_stream};
    double& time = now[node.branch];
    const auto draw = [&](std::string_view name) {
      trace.slice(track, name, time + kGap, kStep - 2 * kGap);
      time += kStep;
    };
    if (node.task.group) {
      const TaskGroup::Tasks tasks = node.task.group->tasks();
      if (node.marked)
        trace.slice(track, concat("task group ", groups++), time,
                    kStep * static_cast<double>(tasks->size()));
      for (const Task& task : *tasks) draw(task.name);
      continue;
    }
    if (const auto record = records.find(node.task.awaits.get()); record != records.end()) {
      const auto& [source, recorded_at] = record->second;
      time = std::max(time, recorded_at + kStep);
      trace.arrow(source, recorded_at + kStep / 2, track, time + kStep / 2);
    }
    if (node.task.raises) records[node.task.raises.get()] = {track, time};
    const Signal& signal = node.task.raises ? *node.task.raises : *node.task.awaits;
    draw(signal.lowered_by_wait ? concat(node.task.name, " (", signal.label, ")") : node.task.name);
  }
}

}  // namespace softnpu
