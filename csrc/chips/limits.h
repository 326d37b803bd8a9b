// SOFTNPU_LIMITS: what happens to a call that breaks one of the chip's rules.
#pragma once

namespace softnpu {

enum class Limits {
  kStrict,   // Every refusal raises.
  kEnforce,  // A refusal raises, unless an earlier release ran the call. Then it warns.
  kWarn,
  kOff,
};

}  // namespace softnpu
