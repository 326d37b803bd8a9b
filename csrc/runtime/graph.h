// A recorded list of tasks for each stream that took part in a capture.
#pragma once

#include <functional>
#include <iosfwd>
#include <memory>
#include <vector>

#include "runtime/device.h"

namespace softnpu {

// A group that was marked during a capture, so that it can be updated.
struct MarkedGroup {
  TaskGroup tasks;
  // An update allocates its temporaries here. It cannot use the graph's pool, whose free blocks
  // are in use at other points of a replay.
  std::shared_ptr<const MemoryPool> pool = std::make_shared<MemoryPool>();
};

class Graph {
 public:
  // One task of a replay: a group, an event record or an event wait.
  struct Node {
    std::size_t branch;
    Task task;
    bool marked = false;  // The user marked this group for updates.
  };

  Graph(Device& device, Scheduler& scheduler, std::shared_ptr<const MemoryPool> pool)
      : device_(device), scheduler_(scheduler), pool_(std::move(pool)) {}
  // Replays that are already queued still run.
  ~Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  // Queues the work after this graph's earlier replays, starting with `prologue` if there is one.
  // Only one thread may call this at a time.
  void replay(Stream& stream, std::function<void()> prologue = nullptr);

  // Writes Chrome-trace JSON, in which each task takes one step of time.
  void write_trace(std::ostream& out) const;

 private:
  friend class Capture;

  // The part of the graph that was captured on one stream.
  struct Branch {
    int captured_stream;
    // Where replays run it. The first branch runs on the caller's stream, and only holds this one
    // because a graph on the chip uses up a stream for it too.
    Stream* stream;
  };

  Device& device_;
  Scheduler& scheduler_;
  std::shared_ptr<const MemoryPool> pool_;
  std::vector<Branch> branches_;
  std::vector<Node> nodes_;  // In the order of capture, so each wait follows its record.
  std::shared_ptr<Signal> last_replay_done_;
};

}  // namespace softnpu
