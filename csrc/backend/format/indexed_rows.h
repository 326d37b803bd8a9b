// Indexing the rows of a FRACTAL_NZ tensor where they lie. Which rows are touched depends on the
// data, so PlainViews would have to unpack all of them.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>

#include "backend/bridge/values.h"

namespace softnpu {

// Runs the call and returns its results if it is x[i], x[i] = y, index_select, index_copy_,
// index_add_ or index_fill_ on an NZ tensor, along any dimension but the last. Otherwise does
// nothing and returns nullopt.
std::optional<Stack> index_nz_rows(const c10::OperatorHandle& op, Values arguments);

}  // namespace softnpu
