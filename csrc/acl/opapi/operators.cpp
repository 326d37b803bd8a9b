// The aclnn operators: their checks, and the kernels that PyTorch's operators use too.

#include <ATen/ExpandUtils.h>
#include <ATen/ops/add.h>
#include <ATen/ops/empty.h>

#include <cmath>

#include "acl/opapi/executor.h"
#include "acl/status.h"
#include "aclnnop/aclnn_add.h"
#include "aclnnop/aclnn_bucketize.h"
#include "aclnnop/aclnn_matmul.h"
#include "aclnnop/aclnn_rms_norm.h"
#include "aclnnop/aclnn_searchsorted.h"
#include "backend/bridge/host_call.h"
#include "ops/vendor/norm.h"

using namespace softnpu;
using namespace softnpu::acl;

namespace {

constexpr std::array kOrdered{at::kHalf, at::kBFloat16, at::kFloat, at::kDouble, at::kChar,
                              at::kByte, at::kShort,    at::kInt,   at::kLong};

void call_aten(const char* name, const char* overload, Stack stack) {
  run_on_host(Operator::describe(c10::Dispatcher::singleton().findSchemaOrThrow(name, overload)),
              stack);
}

// Converts alpha to a type that at::add accepts for this dtype. C callers often pass a double, even
// for integer tensors.
at::Scalar factor_for(at::ScalarType dtype, const at::Scalar& alpha) {
  require(!alpha.isComplex() || at::isComplexType(dtype), ACLNN_ERR_PARAM_INVALID,
          "alpha is complex, but the tensors are not.");
  if (!at::isIntegralType(dtype, /*includeBool=*/true))
    return alpha.isBoolean() ? alpha.toLong() : alpha;
  require(std::trunc(alpha.toDouble()) == alpha.toDouble(), ACLNN_ERR_PARAM_INVALID,
          "alpha must be whole for integer tensors.");
  return alpha.toLong();
}

// `values` is a tensor or a scalar.
Executor search(const Operand& sorted, const c10::IValue& values, bool out_int32, bool right,
                const Operand& sorter, const Operand& out) {
  const at::Tensor many = values.isTensor() ? values.toTensor() : at::Tensor();
  const at::IntArrayRef sizes = many.defined() ? many.sizes() : at::IntArrayRef();
  const std::size_t leading = sorted.dim() - 1;
  sorted.expect_dtype(kOrdered).expect(
      sorted.dim() == 1 || (sorted.dim() > 1 && std::ssize(sizes) == sorted.dim() &&
                            sizes.slice(0, leading) == sorted.sizes().slice(0, leading)),
      "have 1 dimension, or the leading ones of self");
  sorter.expect_dtype(at::kLong).expect_shape(sorted.sym_sizes());
  out.expect_dtype(out_int32 ? at::kInt : at::kLong).expect_shape(c10::fromIntArrayRefSlow(sizes));
  return {{sorted, Operand(many, {}, "self"), sorter},
          {out},
          [=](const Tensors& in, const Tensors& outs) {
            call_aten("aten::searchsorted", in[1].defined() ? "Tensor_out" : "Scalar_out",
                      {in[0],
                       in[1].defined() ? in[1] : values,
                       out_int32,
                       right,
                       {},
                       in[2].defined() ? in[2] : c10::IValue(),
                       outs[0]});
          }};
}

Operand sorter_of(const aclTensor* sorter, const char* name) {
  return sorter != nullptr ? tensor_of(sorter, name, "sorter") : Operand({}, name, "sorter");
}

at::DimVector batch_of(const at::Tensor& left, const at::Tensor& right) {
  const auto leading = [](const at::Tensor& matrices) {
    return matrices.sizes().slice(0, std::max<std::int64_t>(matrices.dim() - 2, 0));
  };
  return at::infer_size_dimvector(leading(left), leading(right));
}

void multiply(const at::Tensor& left, const at::Tensor& right, at::ScalarType dtype,
              const at::Tensor& out) {
  if (dtype == at::kFloat) return void(out.copy_(left.to(dtype).matmul(right.to(dtype))));
  const at::DimVector batch = batch_of(left, right);
  const auto stacked = [&](const at::Tensor& matrices) {
    at::DimVector sizes = batch;
    sizes.append({matrices.size(-2), matrices.size(-1)});
    return matrices.to(dtype).expand(sizes).reshape(
        {c10::multiply_integers(batch), matrices.size(-2), matrices.size(-1)});
  };
  const at::Tensor rows = stacked(left.dim() == 1 ? left.unsqueeze(0) : left);
  const at::Tensor columns = stacked(right.dim() == 1 ? right.unsqueeze(1) : right);
  const at::Tensor product = at::empty({rows.size(0), rows.size(1), columns.size(2)}, dtype);
  call_aten("aten::bmm", "out", {rows, columns, product});
  out.copy_(product.view(out.sizes()));
}

}  // namespace

aclnnStatus aclnnAddGetWorkspaceSize(const aclTensor* self, const aclTensor* other,
                                     const aclScalar* alpha, aclTensor* out,
                                     uint64_t* workspace_size, aclOpExecutor** executor) {
  return prepare("aclnnAdd", workspace_size, executor, [&](const char* name) -> Executor {
    const Operand left = tensor_of(self, name, "self");
    const Operand right = tensor_of(other, name, "other");
    const Operand sum = tensor_of(out, name, "out");
    const at::ScalarType dtype = c10::promoteTypes(left.scalar_type(), right.scalar_type());
    left.expect(!c10::isBarebonesUnsignedType(dtype), "not be uint16, uint32 or uint64");
    sum.expect_shape(at::infer_size_symdimvector(left.sym_sizes(), right.sym_sizes()))
        .expect(c10::canCast(dtype, sum.scalar_type()), "be able to hold ", name_of(dtype));
    return {{left, right},
            {sum},
            [factor = factor_for(dtype, scalar_of(alpha, "alpha"))](const Tensors& in,
                                                                    const Tensors& outs) {
              at::Tensor result = outs[0];
              at::add_out(result, in[0], in[1], factor);
            }};
  });
}

aclnnStatus aclnnBucketizeGetWorkspaceSize(const aclTensor* self, const aclTensor* boundaries,
                                           bool out_int32, bool right, aclTensor* out,
                                           uint64_t* workspace_size, aclOpExecutor** executor) {
  return prepare("aclnnBucketize", workspace_size, executor, [&](const char* name) {
    return search(tensor_of(boundaries, name, "boundaries").expect_rank(1),
                  at::Tensor(tensor_of(self, name, "self").expect_dtype(kOrdered)), out_int32,
                  right, sorter_of(nullptr, name), tensor_of(out, name, "out"));
  });
}

aclnnStatus aclnnSearchSortedGetWorkspaceSize(const aclTensor* sorted_sequence,
                                              const aclTensor* self, bool out_int32, bool right,
                                              const aclTensor* sorter, aclTensor* out,
                                              uint64_t* workspace_size, aclOpExecutor** executor) {
  return prepare("aclnnSearchSorted", workspace_size, executor, [&](const char* name) {
    return search(tensor_of(sorted_sequence, name, "sorted_sequence"),
                  at::Tensor(tensor_of(self, name, "self").expect_dtype(kOrdered)), out_int32,
                  right, sorter_of(sorter, name), tensor_of(out, name, "out"));
  });
}

aclnnStatus aclnnSearchSortedsGetWorkspaceSize(const aclTensor* sorted_sequence,
                                               const aclScalar* self, bool out_int32, bool right,
                                               const aclTensor* sorter, aclTensor* out,
                                               uint64_t* workspace_size, aclOpExecutor** executor) {
  return prepare("aclnnSearchSorteds", workspace_size, executor, [&](const char* name) {
    return search(tensor_of(sorted_sequence, name, "sorted_sequence"), scalar_of(self, "self"),
                  out_int32, right, sorter_of(sorter, name), tensor_of(out, name, "out"));
  });
}

aclnnStatus aclnnMatmulGetWorkspaceSize(const aclTensor* self, const aclTensor* mat2,
                                        aclTensor* out, int8_t cube_math_type,
                                        uint64_t* workspace_size, aclOpExecutor** executor) {
  return prepare("aclnnMatmul", workspace_size, executor, [&](const char* name) -> Executor {
    require(cube_math_type >= KEEP_DTYPE && cube_math_type <= USE_FP32_ADD, ACLNN_ERR_PARAM_INVALID,
            "cube_math_type must be from 0 to 4.");
    const Operand left = tensor_of(self, name, "self").expect_dtype(kFloats).expect_rank(1, 8);
    const Operand right = tensor_of(mat2, name, "mat2").expect_dtype(kFloats).expect_rank(1, 8);
    right.expect(right.size(right.dim() == 1 ? 0 : -2) == left.size(-1), "have ", left.size(-1),
                 " rows");
    at::DimVector sizes = batch_of(left, right);
    if (left.dim() > 1) sizes.push_back(left.size(-2));
    if (right.dim() > 1) sizes.push_back(right.size(-1));
    const Operand product = tensor_of(out, name, "out")
                                .expect_dtype(kFloats)
                                .expect_shape(c10::fromIntArrayRefSlow(sizes));
    const at::ScalarType dtype = c10::promoteTypes(
        c10::promoteTypes(left.scalar_type(), right.scalar_type()), product.scalar_type());
    return {{left, right}, {product}, [=](const Tensors& in, const Tensors& outs) {
              const auto rounded = [&](const at::Tensor& operand) {
                return cube_math_type == USE_FP16 && operand.scalar_type() == at::kFloat
                           ? operand.to(at::kHalf)
                           : operand;
              };
              multiply(rounded(in[0]), rounded(in[1]), dtype, outs[0]);
            }};
  });
}

aclnnStatus aclnnRmsNormGetWorkspaceSize(const aclTensor* x, const aclTensor* gamma, double epsilon,
                                         const aclTensor* y, const aclTensor* rstd,
                                         uint64_t* workspace_size, aclOpExecutor** executor) {
  return prepare("aclnnRmsNorm", workspace_size, executor, [&](const char* name) -> Executor {
    const Operand input = tensor_of(x, name, "x");
    const Operand weight = tensor_of(gamma, name, "gamma");
    const c10::SymInt rows = c10::multiply_integers(rstd_sizes(input, weight));
    return {{input, weight},
            {tensor_of(y, name, "y").expect_like(input),
             tensor_of(rstd, name, "rstd").expect_dtype(at::kFloat).expect_numel(rows)},
            [=](const Tensors& in, const Tensors& outs) {
              const at::Tensor normed = outs[0].contiguous();
              const at::Tensor scales = outs[1].contiguous();
              RmsNorm{
                  .input = in[0], .gamma = in[1], .epsilon = epsilon, .out = normed, .rstd = scales}
                  .run();
              outs[0].copy_(normed);
              outs[1].copy_(scales);
            }};
  });
}

SOFTNPU_SECOND_PHASE(aclnnAdd)
SOFTNPU_SECOND_PHASE(aclnnBucketize)
SOFTNPU_SECOND_PHASE(aclnnSearchSorted)
SOFTNPU_SECOND_PHASE(aclnnSearchSorteds)
SOFTNPU_SECOND_PHASE(aclnnMatmul)
SOFTNPU_SECOND_PHASE(aclnnRmsNorm)
