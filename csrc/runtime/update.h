// Updating a graph's task group. The tasks that a stream is given between begin_update and
// end_update replace the group's. The exchange is itself a task of that stream.
#pragma once

#include "runtime/graph.h"

namespace softnpu {

void begin_update(Scheduler& scheduler, Stream& stream, std::shared_ptr<MarkedGroup> group);
// Throws, leaving the group as it was, unless the tasks are the same operators in the same order.
void end_update(Scheduler& scheduler, Stream& stream);
// Does nothing if no update is open.
void abandon_update(Scheduler& scheduler, Stream& stream);

}  // namespace softnpu
