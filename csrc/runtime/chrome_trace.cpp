#include "runtime/chrome_trace.h"

#include <iomanip>

namespace softnpu {

ChromeTrace::ChromeTrace(std::ostream& out) : out_(out) {
  out_ << std::fixed << std::setprecision(1) << R"({"traceEvents": [)";
}

ChromeTrace::~ChromeTrace() {
  out_ << "\n]}\n";
}

std::ostream& ChromeTrace::begin(Lane lane, char phase, std::string_view name) {
  return out_ << (events_++ > 0 ? ",\n" : "\n") << R"({"ph": ")" << phase << R"(", "name": )"
              << std::quoted(name) << R"(, "pid": )" << lane.device << R"(, "tid": )"
              << lane.stream;
}

void ChromeTrace::name_lane(Lane lane) {
  begin(lane, 'M', "process_name") << R"(, "args": {"name": "npu:)" << lane.device << "\"}}";
  begin(lane, 'M', "thread_name") << R"(, "args": {"name": "stream )" << lane.stream << "\"}}";
}

void ChromeTrace::slice(Lane lane, std::string_view name, double start, double duration) {
  begin(lane, 'X', name) << R"(, "ts": )" << start << R"(, "dur": )" << duration << '}';
}

void ChromeTrace::arrow(Lane from, double from_time, Lane to, double to_time) {
  const int id = events_;
  begin(from, 's', "wait") << R"(, "cat": "event", "id": )" << id << R"(, "ts": )" << from_time
                           << '}';
  begin(to, 'f', "wait") << R"(, "cat": "event", "bp": "e", "id": )" << id << R"(, "ts": )"
                         << to_time << '}';
}

}  // namespace softnpu
