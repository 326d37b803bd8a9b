// How a dry run treats the ATen calls that need more than to be skipped or run.
#pragma once

#include <optional>

#include "backend/bridge/bound_call.h"
#include "backend/bridge/device_call.h"

namespace softnpu {

// Tells the launch of a planned call what stands in for its results. `results` are on the device.
void add_stand_ins(const DeviceCall& call, const BoundCall& bound, Values results, Launch& launch);

// For a large tensor that is indexed by a mask: the call's arguments, with indices on the CPU in
// place of the masks. The call then has a plan, and so can be skipped. Nullopt for any other call.
std::optional<Stack> with_masks_as_indices(const DeviceCall& call);

// A call with no plan has to be computed. Throws if the host's memory is too small for that.
void require_room_to_compute(const DeviceCall& call);
// Call it afterwards. It reports the result if that depended on made-up data.
void report_if_made_up(const DeviceCall& call);

}  // namespace softnpu
