// Matrix products. Float16 and bfloat16 go to our own kernel, where PyTorch's are slow.

#include "kernels/matmul.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/baddbmm.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/mm.h>
#include <c10/util/strides.h>

#include "backend/bridge/host_call.h"
#include "backend/format/storage.h"
#include "backend/launch.h"
#include "backend/tensors.h"
#include "kernels/isa.h"
#include "ops/common/elements.h"
#include "ops/common/matrices.h"
#include "ops/common/nz_matrices.h"

namespace softnpu {
namespace {

// Below this many multiply-adds, oneDNN's set-up costs more than its instructions save.
constexpr std::int64_t kSmallProduct = std::int64_t{1} << 20;
constexpr std::int64_t kRowsThatRepayUnpacking = 64;

// Whether two tensors may have an element in common. Slices of one buffer often have none.
bool may_overlap(const at::Tensor& first, const at::Tensor& second) {
  if (!first.is_alias_of(second)) return false;
  const auto end_of = [](const at::Tensor& tensor) {
    return at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(),
                                            tensor.storage_offset());
  };
  return first.storage_offset() * first.itemsize() < end_of(second) &&
         second.storage_offset() * second.itemsize() < end_of(first);
}

// out = alpha * left @ right + beta * addend, on host tensors.
struct Product {
  // Nullopt unless the output is among the arguments, as in the out= and in-place overloads.
  static std::optional<Product> of(const Operator& op, const Stack& stack) {
    if (op.written.size() != 1) return std::nullopt;
    const at::Tensor& out = stack[op.written[0]].toTensor();
    const std::int64_t rank = op.name == "aten::mm" || op.name.starts_with("aten::addmm") ? 2 : 3;
    if (stack.size() == 3) return Product{rank, out, stack[0].toTensor(), stack[1].toTensor()};
    if (stack.size() < 5 || !stack[2].isTensor() || !stack[3].isScalar() || !stack[4].isScalar())
      return std::nullopt;
    return Product{rank,
                   out,
                   stack[1].toTensor(),
                   stack[2].toTensor(),
                   stack[0].toTensor(),
                   stack[3].toScalar(),
                   stack[4].toScalar()};
  }

  // Anything else is left to PyTorch, which has the error messages and the edge cases.
  bool is_plain() const {
    const auto fits = [&](const at::Tensor& tensor) {
      return tensor.scalar_type() == out.scalar_type() && tensor.numel() > 0 && !tensor.is_neg();
    };
    const auto is_input = [&](const at::Tensor& tensor) {
      return fits(tensor) && tensor.dim() == rank && !may_overlap(tensor, out) &&
             (rank == 2 || tensor.size(0) == out.size(0));
    };
    return is_narrow_float(out.scalar_type()) && fits(out) && out.dim() == rank && is_input(left) &&
           is_input(right) && left.size(-1) == right.size(-2) && left.size(-2) == out.size(-2) &&
           right.size(-1) == out.size(-1) && at::has_internal_overlap(out) != at::MemOverlap::Yes &&
           !alpha.isComplex() && !beta.isComplex() &&
           (!addend.defined() ||
            (fits(addend) && at::is_expandable_to(addend.sizes(), out.sizes()) &&
             (addend.is_same(out) || !may_overlap(addend, out))));
  }

  bool is_faster_in_pytorch() const {
    return out.scalar_type() == at::kBFloat16 && kernels::has_bfloat16_instructions() &&
           std::min(out.size(-2), out.size(-1)) > kernels::kThinRows &&
           out.numel() * left.size(-1) > kSmallProduct;
  }

  void run() const {
    const at::Tensor columns = with_a_unit_stride(right);
    run_with(matrices(columns));
  }

  void run_in_pytorch(const at::Tensor& columns) const {
    at::Tensor target = out;
    if (!addend.defined()) {
      rank == 2 ? at::mm_out(target, left, columns) : at::bmm_out(target, left, columns);
    } else if (rank == 2) {
      at::addmm_out(target, addend, left, columns, beta, alpha);
    } else {
      at::baddbmm_out(target, addend, left, columns, beta, alpha);
    }
  }

  // Reads `columns` in place of the right operand.
  void run_with(const kernels::Matrices& columns) const {
    const at::Tensor rows = with_a_unit_stride(left);
    // With beta 0 the addend is not read, so its NaNs do not spread.
    const bool adds = addend.defined() && beta.toFloat() != 0;
    kernels::matmul({.element = element_of(out),
                     .batches = rank == 3 ? out.size(0) : 1,
                     .m = out.size(-2),
                     .n = out.size(-1),
                     .k = left.size(-1),
                     .left = matrices(rows),
                     .right = columns,
                     .addend = adds ? matrices(addend.expand(out.sizes())) : kernels::Matrices{},
                     .out = matrices(out),
                     .alpha = alpha.toFloat(),
                     .beta = beta.toFloat()});
  }

  std::int64_t rank;
  at::Tensor out;
  at::Tensor left;
  at::Tensor right;
  at::Tensor addend;
  at::Scalar beta = 1;
  at::Scalar alpha = 1;
};

void multiply(const Operator& op, Stack& stack) {
  const std::optional<Product> product = Product::of(op, stack);
  if (!product || !product->is_plain()) return run_product(op, stack);
  if (product->is_faster_in_pytorch()) return run_cpu_kernel(op, stack);
  product->run();
  stack.assign(1, product->out);
}

// The vector forms, as one column of a matrix product.
void multiply_by_vector(const Operator& op, Stack& stack) {
  if (op.written.size() != 1) return run_product(op, stack);
  const at::Tensor out = stack[op.written[0]].toTensor();
  const at::Tensor& addend = stack[0].toTensor();
  const at::Tensor& vector = stack[2].toTensor();
  if (out.dim() != 1 || vector.dim() != 1 || addend.dim() > 1) return run_product(op, stack);
  const at::Tensor column = out.unsqueeze(1);
  const Product product{2,
                        column,
                        stack[1].toTensor(),
                        vector.unsqueeze(1),
                        addend.is_same(out) ? column : addend.unsqueeze(-1),
                        stack[3].toScalar(),
                        stack[4].toScalar()};
  if (!product.is_plain()) return run_product(op, stack);
  product.run();
  stack.assign(1, out);
}

// As a row by a column. The CPU's kernel for 16 bits is up to a hundred times slower.
void multiply_vectors(const Operator& op, Stack& stack) {
  const at::Tensor& left = stack[0].toTensor();
  const at::Tensor& right = stack[1].toTensor();
  if (!op.written.empty() || left.dim() != 1 || right.dim() != 1) return run_cpu_kernel(op, stack);
  const Product product{2, left.new_empty({1, 1}), left.unsqueeze(0), right.unsqueeze(1)};
  if (!product.is_plain()) return run_cpu_kernel(op, stack);
  product.run();
  stack.assign(1, product.out.squeeze());
}

// Reads an NZ right operand as it lies.
std::optional<Stack> multiply_by_nz(const Operator& op, Values arguments) {
  const std::size_t first = op.name == "aten::mm" || op.name == "aten::bmm" ? 0 : 1;
  const at::Tensor& left = arguments[first].toTensor();
  const at::Tensor& right = arguments[first + 1].toTensor();
  const std::optional<NzMatrices> weights = NzMatrices::of(right);
  if (!weights || !op.written.empty() || is_packed(left) || is_packed(arguments[0].toTensor()) ||
      left.dim() != right.dim() || arguments[0].toTensor().is_cpu()) {
    return std::nullopt;
  }
  at::DimVector sizes(left.sizes());
  sizes.back() = right.size(-1);
  Launch launch(op.name, left);
  const at::Tensor out =
      empty_on(launch.stream(), sizes, c10::contiguous_strides(sizes), left.scalar_type());
  Stack stack(arguments.begin(), arguments.end());
  stack.emplace_back(out);
  const auto product = op.out_form != nullptr ? Product::of(*op.out_form, stack) : std::nullopt;
  if (!product || !product->is_plain()) return std::nullopt;

  Product on_host = *product;
  on_host.out = launch.writes(out);
  on_host.left = launch.reads(left);
  on_host.addend = launch.reads(product->addend);
  on_host.right = host_view(launch.reads(weights->bytes_in(right)).storage(), right);
  launch.run([on_host, weights] {
    const kernels::Matrices packed = weights->in(on_host.right);
    if (on_host.out.size(-2) < kRowsThatRepayUnpacking || !on_host.is_faster_in_pytorch())
      return on_host.run_with(packed);
    on_host.run_in_pytorch(unpacked_matrices(packed, on_host.right));
  });
  return Stack{out};
}

const Adjust matrix_products({"mm", "addmm", "addmm_", "bmm", "baddbmm", "baddbmm_"},
                             {.kernel = multiply, .with_formats = multiply_by_nz});
const Adjust dot_products({"dot", "vdot"}, {.kernel = multiply_vectors});
const Adjust vector_products({"addmv", "addmv_"}, {.kernel = multiply_by_vector});

}  // namespace
}  // namespace softnpu
