// Lists the tasks that any thread launches while a Trace is open.
#pragma once

#include <string_view>
#include <vector>

namespace softnpu {

struct TracedTask {
  std::string_view name;
  int device;
  int stream;
};

class Trace {
 public:
  Trace();
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  void close();
  // The tasks listed since the last call, in launch order.
  std::vector<TracedTask> take();

  static void note(const TracedTask& task);

 private:
  std::vector<TracedTask> tasks_;
};

}  // namespace softnpu
