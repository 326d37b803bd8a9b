// Everything about one of the vendor's operators, in one place. From it come the registration for
// the device, for fake tensors and for autograd, `torch_npu.<name>`, and the docs' table.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "ops/framework/arguments.h"

namespace softnpu {

// A new contiguous tensor.
struct Shaped {
  Sizes sizes;
  at::ScalarType dtype;
};

inline Shaped like(const at::Tensor& tensor, std::optional<at::ScalarType> dtype = std::nullopt) {
  return {Sizes(tensor.sym_sizes()), dtype.value_or(tensor.scalar_type())};
}

// Shape (0,), which the vendor returns for a result that was not asked for.
inline Shaped unused(at::ScalarType dtype) {
  return {{0}, dtype};
}

// A result is a new tensor, a list of them, or a value that is known at the call.
using Results = std::vector<std::variant<Shaped, std::vector<Shaped>, c10::IValue>>;
// The results' tensors in order, lists flattened; undefined where a result is not new.
using Outputs = std::vector<at::Tensor>;
using Gradients = std::vector<std::pair<std::string_view, at::Tensor>>;
using Names = std::vector<std::string_view>;

struct Backward {
  // Gets the results named in `keeps` and the gradients of those in `through`, at their positions.
  Gradients (*function)(const Arguments& inputs, const Stack& results,
                        const Outputs& gradients) = nullptr;
  std::vector<std::size_t> keeps;
  std::vector<std::size_t> through = {0};
};

struct Definition {
  std::string schema;       // With its namespace, unless that is `npu`.
  std::string_view dtypes;  // For the docs.

  // Checks the arguments and says what is returned. Sizes may be symbolic, and there is no data.
  Results (*shapes)(const Arguments&) = nullptr;
  // Further checks at the call, for real tensors only.
  void (*check)(const Arguments&) = nullptr;
  // The task's body, on CPU aliases. What it throws is a fault in the data.
  void (*kernel)(const Arguments&, const Outputs&) = nullptr;
  Backward backward;
  // In place of all the above: ATen calls on the caller's tensors, which give the results. Fake
  // tensors and gradients then follow from those calls.
  Stack (*composite)(const Arguments&) = nullptr;

  // The name that the code uses, and the one in this schema; "" if there is none.
  std::vector<std::pair<std::string_view, std::string_view>> renamed;
  Names unsupported;  // These raise unless they have their defaults.
  Names on_host;      // Tensors that may be on the CPU.
  Names written;      // Tensors that are written although the schema does not say so.
  bool takes_private_formats = false;
  // If this argument is whole NZ matrices in the first argument's dtype, the kernel gets it as it
  // lies: see Arguments::packed.
  std::string_view packed_weight;
  // Adds the overload `.out`, with `Tensor? workspace=None, Tensor[] out`.
  bool has_out_form = false;
};

// For Definition::dtypes.
inline constexpr std::string_view kAnyFloat = "float16, bfloat16, float32";
inline constexpr std::string_view kAnyNarrowFloat = "float16, bfloat16";

// Define it at namespace scope.
struct Define {
  explicit Define(Definition definition);
};

struct CustomOperator {
  Definition definition;
  Parameters parameters;
};

const std::vector<const CustomOperator*>& custom_operators();

}  // namespace softnpu
