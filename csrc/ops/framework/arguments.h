// One call's arguments, by name.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "backend/bridge/values.h"
#include "backend/format/layout.h"
#include "backend/generator.h"
#include "ops/common/nz_matrices.h"
#include "ops/framework/operand.h"

namespace softnpu {

using Integers = std::vector<std::int64_t>;
using Named = std::vector<std::pair<std::string_view, c10::IValue>>;

// Where each name leads in a schema.
struct Parameters {
  std::string operation;
  c10::FunctionSchema schema;
  std::unordered_map<std::string_view, std::size_t> positions;
};

// Variants of an operator share their code, so a name that the schema lacks reads as None.
class Arguments {
 public:
  Arguments(const Parameters& parameters, Stack values)
      : values(std::move(values)), parameters_(&parameters) {}

  std::string_view operation() const { return parameters_->operation; }
  bool takes(std::string_view name) const { return parameters_->positions.contains(name); }
  bool has(std::string_view name) const;
  const c10::IValue& operator[](std::string_view name) const;
  // The name as this variant's schema has it.
  std::string_view spelling(std::string_view name) const;

  Operand tensor(std::string_view name) const;
  std::vector<Operand> tensors(std::string_view name) const;
  // In float32; undefined if it is None.
  at::Tensor wide(std::string_view name) const;
  std::int64_t integer(std::string_view name, std::int64_t if_none = 0) const;
  Integers integers(std::string_view name) const;  // From a list, or from a CPU tensor.
  double number(std::string_view name, double if_none = 0) const;
  bool flag(std::string_view name) const;
  std::string_view text(std::string_view name, std::string_view if_none = "") const;
  // From a torch.dtype or one of the vendor's codes; its int4 reads as quint4x2.
  std::optional<at::ScalarType> dtype(std::string_view name) const;
  // These throw unless the value is one of those given.
  std::int64_t integer_among(std::string_view name, std::initializer_list<std::int64_t> good) const;
  std::string_view text_among(std::string_view name,
                              std::initializer_list<std::string_view> good) const;

  // The format that the caller's tensor has, though kernels are given plain ones.
  Format format(std::string_view name) const;
  // This call's random numbers. Ask at the call, and the kernel gets the same.
  const PhiloxState& draw() const;

  template <typename... Parts>
  void require(bool holds, const Parts&... complaint) const {
    if (!holds) throw Error(ErrorCode::kOperatorBadParameter, operation(), ": ", complaint..., ".");
  }
  // `what` names the argument.
  template <typename... Parts>
  void not_implemented_if(bool lacking, const Parts&... what) const {
    if (!lacking) return;
    C10_THROW_ERROR(NotImplementedError,
                    concat(operation(), ": softnpu does not implement ", what..., ".",
                           error_suffix(ErrorCode::kOperatorNotSupported)));
  }

  // Calls another operator, such as "npu::npu_rms_norm_backward". An argument that is not in
  // `given` takes the value of this call's argument of that name, or else its default.
  Stack call(const std::string& qualified_name, const Named& given) const;

  Stack values;
  c10::Device device = c10::kMeta;
  std::vector<std::pair<std::size_t, Format>> private_formats;
  // For each tensor of the definition's packed_weight; empty if the kernel got plain ones.
  std::vector<NzMatrices> packed;

 private:
  const Parameters* parameters_;
  mutable std::optional<PhiloxState> draw_;
};

// As Arguments::dtype, for the argument called `name`.
at::ScalarType dtype_numbered(std::int64_t number, std::string_view name);

}  // namespace softnpu
