// Everything about one of the vendor's operators, in one place. From it come the registration for
// the device, for fake tensors and for autograd, `torch_npu.<name>`, and the docs' table.
#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "ops/framework/arguments.h"
#include "ops/framework/backward.h"

namespace softnpu {

// The sizes and dtype of a new contiguous tensor.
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

// One entry for each return value: a new tensor, a list of them, or a value known at the call.
using Results = std::vector<std::variant<Shaped, std::vector<Shaped>, c10::IValue>>;
// The results' tensors in order, with lists flattened. A result that is not new is undefined here.
using Outputs = std::vector<at::Tensor>;

// `Args` is the operator's argument struct: see arguments.h.
template <typename Args>
struct Definition {
  // In the namespace `npu`, unless it names another. It must mark what is written as `Tensor(a!)`.
  std::string schema;
  std::string_view dtypes;  // For the docs.

  // Checks the arguments and says what is returned. Sizes may be symbolic, and there is no data.
  std::function<Results(const Args&)> shapes;
  // Further checks at the call, for real tensors only.
  std::function<void(const Args&)> check;
  // The task's body, on CPU aliases. What it throws is reported at the next synchronise.
  std::function<void(const Args&, const Outputs&)> kernel;
  Backward backward;
  // In place of all the above: ATen calls on the caller's tensors, which give the results. Fake
  // tensors and gradients then follow from those calls.
  std::function<Stack(const Args&)> composite;
  // While torch.compile traces an operator that has a backward, this may return the results of
  // other operators to be traced in its place.
  std::function<std::optional<Stack>(const Args&)> when_traced;

  Renames renamed;
  // Each argument of the schema needs a field, or a place in one of these two lists.
  Names unsupported;  // These raise unless they have their defaults.
  Names no_effect;    // These cannot change the result, for a reason that a comment gives.
  Names on_host;      // Tensors that may be on the CPU.
  bool takes_private_formats = false;
  // If this argument is whole NZ matrices in the first argument's dtype, or in int8 beside 16-bit
  // floats, the kernel gets it without unpacking: see Arguments::packed.
  std::string_view packed_weight;
  // Adds the overload `.out`, with `Tensor? workspace=None, Tensor(a!)[] out`.
  bool has_out_form = false;
  // For a variant that draws random numbers under torch.compile, which merges equal calls. This
  // tags it as random and adds a last parameter, `int call_number`: pass next_call_number().
  bool is_random = false;
  // Whether the second result holds the experts that were chosen by the scores in the first
  // argument. A dry run, which has no scores, spreads the tokens evenly.
  bool chooses_experts = false;
};

std::int64_t next_call_number();

// For Definition::dtypes.
inline constexpr std::string_view kAnyFloat = "float16, bfloat16, float32";
inline constexpr std::string_view kAnyNarrowFloat = "float16, bfloat16";

// A registered overload, as the framework sees it whatever its argument struct.
class CustomOperator {
 public:
  // The fields of a Definition that are plain data.
  struct Traits {
    std::string schema;
    std::string_view dtypes;
    Backward backward;
    Renames renamed;
    Names unsupported;
    Names no_effect;
    Names on_host;
    bool takes_private_formats;
    std::string_view packed_weight;
    bool has_out_form;  // Here it means that this overload is the `.out` one.
    bool is_random;
    bool chooses_experts;
  };

  CustomOperator(Traits traits, const Arguments& prototype, bool is_composite, bool has_kernel);
  virtual ~CustomOperator() = default;

  virtual Results shapes(const OperatorCall& call) const = 0;
  virtual void check(const OperatorCall& call) const = 0;
  virtual void kernel(const OperatorCall& call, const Outputs& outputs) const = 0;
  virtual Stack composite(const OperatorCall& call) const = 0;
  virtual std::optional<Stack> when_traced(const OperatorCall& call) const = 0;

  const Traits traits;
  const Binding binding;
  const bool is_composite;
  const bool has_kernel;
  std::vector<std::size_t> unsupported_positions;
};

// The operator must never be destroyed, since queued tasks point at it.
void register_operator(const CustomOperator& op);
const std::vector<const CustomOperator*>& custom_operators();
// Throws if any definition disagrees with its schema. Importing the package calls it.
void check_definitions();

// Registers an operator. Define it at namespace scope.
template <typename Args>
class Define {
 public:
  explicit Define(const Definition<Args>& definition) {
    if (definition.has_out_form) register_operator(*new Overload(definition, /*is_out=*/true));
    register_operator(*new Overload(definition, /*is_out=*/false));
  }

 private:
  struct Attached : Args {
    explicit Attached(const OperatorCall& call) { this->attach(call); }
  };

  class Overload final : public CustomOperator {
   public:
    Overload(const Definition<Args>& own, bool is_out)
        : CustomOperator({own.schema, own.dtypes, own.backward, own.renamed, own.unsupported,
                          own.no_effect, own.on_host, own.takes_private_formats, own.packed_weight,
                          is_out, own.is_random, own.chooses_experts},
                         Args(), own.composite != nullptr, own.kernel != nullptr),
          own_(own) {}

    Results shapes(const OperatorCall& call) const override { return own_.shapes(Attached(call)); }
    void check(const OperatorCall& call) const override {
      if (own_.check) own_.check(Attached(call));
    }
    void kernel(const OperatorCall& call, const Outputs& outputs) const override {
      own_.kernel(Attached(call), outputs);
    }
    Stack composite(const OperatorCall& call) const override {
      return own_.composite(Attached(call));
    }
    std::optional<Stack> when_traced(const OperatorCall& call) const override {
      return own_.when_traced ? own_.when_traced(Attached(call)) : std::nullopt;
    }

   private:
    Definition<Args> own_;
  };
};

}  // namespace softnpu
