// The fused LSTM and GRU cells, which PyTorch calls on every device but the CPU. The workspaces
// that carry values to the backward have CUDA's layouts.

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/tanh_backward.h>
#include <ATen/ops/zeros_like.h>
#include <torch/library.h>

#include "ops/common/optional_tensor.h"

namespace softnpu {
namespace {

using at::Tensor;

// Adds the bias and splits the gates, in at least float32.
std::vector<Tensor> split_gates(const Tensor& gates, const OptionalTensor& bias,
                                const Tensor& state, std::int64_t count) {
  TORCH_CHECK(
      state.dim() == 2 && gates.sizes() == at::IntArrayRef({state.size(0), count * state.size(1)}),
      "Expected a 2-D state, and gates ", count, " times as wide, but got ", state.sizes(), " and ",
      gates.sizes());
  const Tensor wide = gates.to(c10::promoteTypes(gates.scalar_type(), at::kFloat));
  return (is_given(bias) ? wide + *bias : wide).tensor_split(count, 1);
}

std::tuple<Tensor, Tensor, Tensor> lstm_cell(const Tensor& input_gates, const Tensor& hidden_gates,
                                             const Tensor& cell, const OptionalTensor& input_bias,
                                             const OptionalTensor& hidden_bias) {
  const auto from_input = split_gates(input_gates, input_bias, cell, 4);
  const auto from_hidden = split_gates(hidden_gates, hidden_bias, cell, 4);
  const Tensor admit = (from_input[0] + from_hidden[0]).sigmoid();
  const Tensor keep = (from_input[1] + from_hidden[1]).sigmoid();
  const Tensor candidate = (from_input[2] + from_hidden[2]).tanh();
  const Tensor emit = (from_input[3] + from_hidden[3]).sigmoid();
  const Tensor next_cell = keep * cell + admit * candidate;
  const at::ScalarType dtype = cell.scalar_type();
  return {(emit * next_cell.tanh()).to(dtype), next_cell.to(dtype),
          at::cat({admit, keep, candidate, emit}, 1).to(dtype)};
}

std::tuple<Tensor, Tensor, Tensor> lstm_cell_backward(const OptionalTensor& grad_hidden,
                                                      const OptionalTensor& grad_cell,
                                                      const Tensor& cell, const Tensor& next_cell,
                                                      const Tensor& workspace, bool has_bias) {
  if (!is_given(grad_hidden) && !is_given(grad_cell)) return {};
  const auto gates = split_gates(workspace, std::nullopt, cell, 4);
  const auto& [admit, keep, candidate, emit] = std::tie(gates[0], gates[1], gates[2], gates[3]);
  const Tensor squashed = next_cell.to(emit.scalar_type()).tanh();
  const Tensor of_hidden = is_given(grad_hidden) ? *grad_hidden : at::zeros_like(cell);
  Tensor of_cell = at::tanh_backward(of_hidden * emit, squashed);
  if (is_given(grad_cell)) of_cell += *grad_cell;
  const Tensor of_gates = at::cat({at::sigmoid_backward(of_cell * candidate, admit),
                                   at::sigmoid_backward(of_cell * cell, keep),
                                   at::tanh_backward(of_cell * admit, candidate),
                                   at::sigmoid_backward(of_hidden * squashed, emit)},
                                  1)
                              .to(cell.scalar_type());
  return {of_gates, (of_cell * keep).to(cell.scalar_type()), has_bias ? of_gates.sum(0) : Tensor()};
}

std::tuple<Tensor, Tensor> gru_cell(const Tensor& input_gates, const Tensor& hidden_gates,
                                    const Tensor& hidden, const OptionalTensor& input_bias,
                                    const OptionalTensor& hidden_bias) {
  const auto from_input = split_gates(input_gates, input_bias, hidden, 3);
  const auto from_hidden = split_gates(hidden_gates, hidden_bias, hidden, 3);
  const Tensor reset = (from_input[0] + from_hidden[0]).sigmoid();
  const Tensor keep = (from_input[1] + from_hidden[1]).sigmoid();
  const Tensor candidate = (from_input[2] + reset * from_hidden[2]).tanh();
  const at::ScalarType dtype = hidden.scalar_type();
  return {(candidate + keep * (hidden - candidate)).to(dtype),
          at::cat({reset, keep, candidate, hidden, from_hidden[2]}, 1).to(dtype)};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> gru_cell_backward(const Tensor& grad,
                                                                     const Tensor& workspace,
                                                                     bool has_bias) {
  const auto saved = split_gates(workspace, std::nullopt, grad, 5);
  const auto& [reset, keep, candidate, hidden, gated] =
      std::tie(saved[0], saved[1], saved[2], saved[3], saved[4]);
  const Tensor of_keep = at::sigmoid_backward(grad * (hidden - candidate), keep);
  const Tensor of_candidate = at::tanh_backward(grad * (1 - keep), candidate);
  const Tensor of_reset = at::sigmoid_backward(of_candidate * gated, reset);
  const at::ScalarType dtype = grad.scalar_type();
  const Tensor of_input_gates = at::cat({of_reset, of_keep, of_candidate}, 1).to(dtype);
  const Tensor of_hidden_gates = at::cat({of_reset, of_keep, of_candidate * reset}, 1).to(dtype);
  return {of_input_gates, of_hidden_gates, (grad * keep).to(dtype),
          has_bias ? of_input_gates.sum(0) : Tensor(),
          has_bias ? of_hidden_gates.sum(0) : Tensor()};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("_thnn_fused_lstm_cell", &lstm_cell);
  library.impl("_thnn_fused_lstm_cell_backward_impl", &lstm_cell_backward);
  library.impl("_thnn_fused_gru_cell", &gru_cell);
  library.impl("_thnn_fused_gru_cell_backward", &gru_cell_backward);
}

}  // namespace softnpu
