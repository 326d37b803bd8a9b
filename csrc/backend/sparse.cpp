// Sparse COO tensors: two dense device tensors, and the few operators that the chip has for them.
// Source: the entries marked `sparse` in Ascend/op-plugin,
// op_plugin/config/op_plugin_functions.yaml, and what its tests use.

#include <ATen/ops/_coalesced_native.h>
#include <ATen/ops/_indices_native.h>
#include <ATen/ops/_nnz_native.h>
#include <ATen/ops/_sparse_coo_tensor_with_dims_and_tensors_native.h>
#include <ATen/ops/_sparse_coo_tensor_with_dims_native.h>
#include <ATen/ops/_values_native.h>
#include <ATen/ops/clone_native.h>
#include <ATen/ops/copy_native.h>
#include <ATen/ops/copy_sparse_to_sparse_native.h>
#include <ATen/ops/dense_dim_native.h>
#include <ATen/ops/empty_like_native.h>
#include <ATen/ops/empty_native.h>
#include <ATen/ops/indices_native.h>
#include <ATen/ops/is_coalesced_native.h>
#include <ATen/ops/resize_as_sparse_native.h>
#include <ATen/ops/sparse_dim_native.h>
#include <ATen/ops/sparse_resize_and_clear_native.h>
#include <ATen/ops/sparse_resize_native.h>
#include <ATen/ops/values_native.h>
#include <ATen/ops/zero_native.h>
#include <torch/library.h>

#include "backend/bridge/values.h"
#include "backend/rules.h"

namespace softnpu {
namespace {

// Runs the operator on CPU copies of its tensors. The number of entries in a sparse result depends
// on the data, so the host would have to wait for the device in any case.
void run_on_cpu_copies(const c10::OperatorHandle& handle, Stack* stack) {
  const c10::FunctionSchema& schema = handle.schema();
  const Stack arguments = torch::jit::pop(*stack, schema.arguments().size());
  c10::Device device = c10::kCPU;
  Stack copies;
  for (const c10::IValue& argument : arguments) {
    copies.push_back(map_tensors(argument, [&](const at::Tensor& tensor) {
      if (tensor.is_cpu()) return tensor;
      device = tensor.device();
      return tensor.cpu();
    }));
  }
  handle.callBoxed(copies);
  if (!schema.is_mutable()) {
    for (const c10::IValue& result : copies)
      stack->push_back(
          map_tensors(result, [&](const at::Tensor& host) { return host.to(device); }));
    return;
  }
  const at::Tensor result = copies.at(0).toTensor();
  const at::Tensor& written =
      (schema.arguments().back().is_out() ? arguments.back() : arguments.front()).toTensor();
  if (!written.is_sparse()) written.resize_(result.sizes());
  stack->push_back(written.copy_(result));
}

void refuse_sparse(const c10::OperatorHandle& handle, Stack* stack) {
  report_broken("sparse-operator", c10::toString(handle.operator_name()));
  run_on_cpu_copies(handle, stack);
}

void register_on_cpu_copies(torch::Library& library, std::initializer_list<const char*> names) {
  for (const char* name : names)
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&run_on_cpu_copies>());
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, SparsePrivateUse1, library) {
  namespace native = at::native;
  library.impl("_sparse_coo_tensor_with_dims", &native::new_with_dims_sparse);
  library.impl("_sparse_coo_tensor_with_dims_and_tensors",
               &native::new_with_dims_and_tensor_sparse_symint);
  library.impl("empty.memory_format", &native::empty_sparse_symint);
  library.impl("empty_like", &native::empty_like_sparse_coo);
  library.impl("sparse_resize_", &native::sparse_resize_);
  library.impl("sparse_resize_and_clear_", &native::sparse_resize_and_clear_);
  library.impl("resize_as_sparse_", &native::resize_as_sparse_);
  library.impl("sparse_dim", &native::sparse_dim_sparse);
  library.impl("dense_dim", &native::dense_dim_sparse);
  library.impl("_nnz", &native::_nnz_sparse);
  library.impl("is_coalesced", &native::is_coalesced_sparse);
  library.impl("_coalesced_", &native::_coalesced_sparse_);
  library.impl("_indices", &native::_indices_sparse);
  library.impl("_values", &native::_values_sparse);
  library.impl("indices", &native::indices_sparse);
  library.impl("values", &native::values_sparse);
  library.impl("clone", &native::clone_sparse);
  library.impl("copy_", &native::copy_sparse_wrapper_);
  library.impl("copy_sparse_to_sparse_", &native::copy_sparse_);
  library.impl("zero_", &native::zero_sparse_);
  register_on_cpu_copies(library, {"_coalesce", "_to_dense", "add.Tensor", "add_.Tensor", "add.out",
                                   "mul.Tensor", "mul_.Tensor", "mul.out", "max"});
}

TORCH_LIBRARY_IMPL(_, SparsePrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&refuse_sparse>());
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  register_on_cpu_copies(library, {"_to_sparse", "_to_sparse.sparse_dim"});
}

}  // namespace softnpu
