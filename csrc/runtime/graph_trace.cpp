// Draws a graph: a lane for each stream, an arrow for each wait, a bar around each marked group.

#include <unordered_map>

#include "runtime/chrome_trace.h"
#include "runtime/graph.h"

namespace softnpu {

void Graph::write_trace(std::ostream& out) const {
  constexpr double kStep = 10;
  constexpr double kGap = 1;
  ChromeTrace trace(out);
  const int device = lanes_.front().stream->device();
  for (const Lane& lane : lanes_) trace.name_lane({device, lane.captured_stream});

  std::vector<double> now(lanes_.size());
  std::unordered_map<const Signal*, std::pair<ChromeTrace::Lane, double>> records;
  int groups = 0;
  for (const Node& node : nodes_) {
    const ChromeTrace::Lane lane{device, lanes_[node.lane].captured_stream};
    double& time = now[node.lane];
    const auto draw = [&](std::string_view name) {
      trace.slice(lane, name, time + kGap, kStep - 2 * kGap);
      time += kStep;
    };
    if (node.task.group) {
      const TaskGroup::Tasks tasks = node.task.group->tasks();
      if (node.marked)
        trace.slice(lane, concat("task group ", groups++), time,
                    kStep * static_cast<double>(tasks->size()));
      for (const Task& task : *tasks) draw(task.name);
      continue;
    }
    if (const auto record = records.find(node.task.awaits.get()); record != records.end()) {
      const auto& [source, recorded_at] = record->second;
      time = std::max(time, recorded_at + kStep);
      trace.arrow(source, recorded_at + kStep / 2, lane, time + kStep / 2);
    }
    if (node.task.raises) records[node.task.raises.get()] = {lane, time};
    const Signal& signal = node.task.raises ? *node.task.raises : *node.task.awaits;
    draw(signal.lowered_by_wait ? concat(node.task.name, " (", signal.label, ")") : node.task.name);
  }
}

}  // namespace softnpu
