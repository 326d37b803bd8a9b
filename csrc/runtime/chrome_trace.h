// Writes the Chrome trace format, which Perfetto opens. Times are in microseconds.
#pragma once

#include <ostream>
#include <string_view>

namespace softnpu {

class ChromeTrace {
 public:
  struct Lane {
    int device;
    int stream;
  };

  explicit ChromeTrace(std::ostream& out);
  ~ChromeTrace();
  ChromeTrace(const ChromeTrace&) = delete;
  ChromeTrace& operator=(const ChromeTrace&) = delete;

  void name_lane(Lane lane);
  // The name is one of ours, and needs no escaping.
  void slice(Lane lane, std::string_view name, double start, double duration);
  // Between the slices that contain these times.
  void arrow(Lane from, double from_time, Lane to, double to_time);

 private:
  std::ostream& begin(Lane lane, char phase, std::string_view name);

  std::ostream& out_;
  int events_ = 0;
};

}  // namespace softnpu
