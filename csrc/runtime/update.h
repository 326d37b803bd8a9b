// Between its beginning and its end, a stream's tasks become a group's new ones. The exchange is
// itself a task of that stream.
#pragma once

#include "runtime/graph.h"

namespace softnpu {

void begin_update(Scheduler& scheduler, Stream& stream, std::shared_ptr<MarkedGroup> group);
// Throws, leaving the group as it was, unless the tasks are the same operators in the same order.
void end_update(Scheduler& scheduler, Stream& stream);
// Does nothing if no update is open.
void abandon_update(Scheduler& scheduler, Stream& stream);

}  // namespace softnpu
