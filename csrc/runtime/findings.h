// Writes down findings for `softnpu run --report`, which names a folder in _SOFTNPU_FINDINGS.
//
// Each process has two files there. One has a line of JSON for each distinct finding, and the other
// a 64-bit count for each line. The counts are mapped into memory, so a crash loses none.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "chips/facts.h"
#include "runtime/site.h"

namespace softnpu {

struct LoggedFinding {
  std::string_view kind;  // One of KINDS in softnpu/report/run.py, or a tally such as "operator".
  std::string_view operation;
  std::string_view message;  // Of findings that differ only in this, the first one's is kept.
  const Site* site = nullptr;
  std::string_view rule;
  Families chips = chips::kEveryChip;
  std::string_view source;
  std::string_view instead;
  std::uint64_t amount = 1;  // What this adds to the count.
};

bool are_findings_logged();
// Does nothing unless they are. Any thread may call it, also under a lock of the runtime.
void log_finding(const LoggedFinding& finding);
// For an operator or an argument that softnpu lacks. It asks for the calling thread's site.
void log_missing(std::string_view operation, std::string_view message);
// From now on tasks have their sites, and each operator's launches are counted.
void log_operators();

// A path in the folder, without a suffix, that no other file has.
std::string new_findings_stem();
// Makes a file of zeros and maps it for the rest of the process. Null if that fails.
void* map_new_file(const std::string& path, std::size_t bytes);

}  // namespace softnpu
