#pragma once

#include "distributed/communicator.h"

namespace softnpu {

// Returns false if this rank's data says nothing about what it receives, as for a recv.
bool run_among_twins(const Transfer& transfer, int rank);

}  // namespace softnpu
