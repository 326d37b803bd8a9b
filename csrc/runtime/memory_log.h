// Writes down each device's memory for `softnpu run --report`: its course over the run, and which
// lines of the program held it at the peak. softnpu/report/memory.py reads the files.
#pragma once

namespace softnpu {

// Starts the log, if findings are logged.
void log_memory(bool is_dry_run);

}  // namespace softnpu
