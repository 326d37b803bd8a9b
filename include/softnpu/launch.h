// Launches your own code as a task of the softnpu device. See docs/extending.md.
//
// The task takes its place in the current stream like any operator. It is recorded by a graph
// capture, shown by traces and profilers, and checked for races.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string_view>
#include <vector>

namespace softnpu {

// Receives one host view for each declared tensor, in the order of declaration. A host view is a
// CPU tensor over the device tensor's own memory, with its dtype, sizes and strides. It is valid
// only until the body returns.
using TaskBody = std::function<void(std::vector<at::Tensor> reads, std::vector<at::Tensor> writes)>;

// Queues `body` on the current stream of the tensors' device, or of the current device if there is
// no device tensor.
//
// - `name` is one line of UTF-8 text. It is copied.
// - `reads` may also hold CPU tensors, which are copied now. An undefined tensor stays undefined.
// - The body may read what is in `writes`, so declare a tensor that it updates only there.
// - The body may run at once or later, on any thread, and again at each replay of a graph. Capture
//   its other arguments by value. It must not use device tensors or call the device.
// - An exception from the body becomes the stream's fault, which the next synchronise throws. A
//   bad argument throws here, and then nothing is queued.
void launch(std::string_view name, at::TensorList reads, at::TensorList writes, TaskBody body);

}  // namespace softnpu
