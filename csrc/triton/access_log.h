// Exactly which bytes a launch touched, for the race checker. It also notices when two programs
// store different values to one address, where the result on the chip depends on their timing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "triton/dtype.h"

namespace softnpu::triton {

class AccessLog {
 public:
  struct Range {
    std::uint64_t begin;
    std::uint64_t end;
    auto operator<=>(const Range&) const = default;
  };

  // A growing set of addresses.
  class Ranges {
   public:
    void add(Range range);
    // In rising order, with neighbours joined.
    const std::vector<Range>& joined();

   private:
    std::vector<Range> ranges_;
    std::size_t size_when_joined_ = 0;
  };

  struct Touched {
    Ranges read;
    Ranges written;
  };

  struct Conflict {
    std::uint64_t address;
    Index earlier_program;
  };

  // Notes that `program` is about to replace the bytes `before` with `after`, and returns the first
  // that it changes of those that another program stored.
  std::optional<Conflict> note_store(Index program, Range range, const std::byte* before,
                                     const std::byte* after);

  // By the address of the allocation.
  std::map<std::uint64_t, Touched> allocations;

 private:
  struct Stored {
    std::uint64_t end;
    Index program;
  };

  // By their first address. They do not overlap, and the first program to store a byte keeps it.
  std::map<std::uint64_t, Stored> stores_;
};

}  // namespace softnpu::triton
