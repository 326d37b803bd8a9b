// This folder holds all that differs between the supported versions of PyTorch, behind names of
// ours. No other folder tests the version.
#pragma once

#include <torch/csrc/api/include/torch/version.h>

#define SOFTNPU_TORCH_AT_LEAST(major, minor) \
  (TORCH_VERSION_MAJOR > (major) ||          \
   (TORCH_VERSION_MAJOR == (major) && TORCH_VERSION_MINOR >= (minor)))
