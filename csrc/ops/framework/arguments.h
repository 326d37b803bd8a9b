// An operator reads its arguments through a struct with one typed field for each:
//
//   struct NormArgs : Arguments {
//     TensorArg input{this, "input"};
//     OptionalTensorArg bias{this, "bias"};
//     FloatArg epsilon{this, "epsilon"};
//   };
//
// `args.epsilon()` is then a double, and `args.input()` a tensor. Variants of an operator may share
// a struct: an optional field that one variant's schema lacks reads as None there.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "backend/bridge/values.h"
#include "backend/format/layout.h"
#include "backend/generator.h"
#include "ops/common/nz_matrices.h"
#include "ops/framework/binding.h"
#include "ops/framework/operand.h"

namespace softnpu {

using Integers = std::vector<std::int64_t>;

// One call of an operator. Its task owns a copy, in which the tensors are host aliases.
struct OperatorCall {
  const Binding* binding;
  Stack values;
  c10::Device device = c10::kMeta;
  // The position and format of each argument that the caller holds in a private format.
  std::vector<std::pair<std::size_t, Format>> private_formats;
  std::vector<NzMatrices> packed;
  mutable std::optional<PhiloxState> random;
};

// Finds an operator by a name such as "npu::npu_grouped_matmul.List".
c10::OperatorHandle operator_named(const std::string& qualified_name);
// Whether a value is anything but None, an undefined tensor or an empty list.
bool is_given(const c10::IValue& value);
// Reads a torch.dtype or one of the vendor's codes, for the argument called `name`. The vendor's
// int4 reads as quint4x2.
at::ScalarType dtype_numbered(std::int64_t number, std::string_view name);

class Arg;

// The base of every argument struct.
class Arguments {
 public:
  Arguments() = default;
  Arguments(const Arguments&) = delete;  // The fields point at their struct.
  Arguments& operator=(const Arguments&) = delete;

  std::string_view operation() const { return call_->binding->operation(); }
  // Where the caller's tensors are, even in a kernel.
  c10::Device device() const { return call_->device; }
  // One entry for each tensor of Definition::packed_weight; empty if the kernel got plain ones.
  const std::vector<NzMatrices>& packed() const { return call_->packed; }
  // Reserves this call's random numbers. Ask at the call first; the kernel then gets the same.
  const PhiloxState& random_state() const;

  template <typename... Parts>
  void require(bool holds, const Parts&... complaint) const {
    if (!holds) throw Error(ErrorCode::kOperatorBadParameter, operation(), ": ", complaint..., ".");
  }
  // `what` must name the argument.
  template <typename... Parts>
  void not_implemented_if(bool lacking, const Parts&... what) const {
    if (lacking) throw_not_implemented(operation(), concat(what...));
  }

  // Calls another operator. A parameter that is not in `given` takes this call's argument of the
  // same name, or else its default.
  Stack forward_to(const std::string& qualified_name,
                   const std::vector<std::pair<std::string_view, c10::IValue>>& given) const;

  // For the framework, which describes a struct once and then attaches one to each call.
  std::vector<Field> fields() const;
  void attach(const OperatorCall& call) { call_ = &call; }

 private:
  friend class Arg;

  const OperatorCall* call_ = nullptr;
  const Arg* last_field_ = nullptr;
};

// What fields of all types have in common.
class Arg {
 public:
  Arg(const Arg&) = delete;
  Arg& operator=(const Arg&) = delete;

  // Whether this variant's schema has the argument.
  bool in_schema() const { return position().has_value(); }
  bool given() const { return is_given(boxed()); }
  // The name as this variant's schema spells it, for messages.
  std::string_view name() const;
  const c10::IValue& boxed() const;
  const Arguments& owner() const { return owner_; }

 protected:
  Arg(Arguments* owner, Field field)
      : owner_(*owner),
        previous_(std::exchange(owner->last_field_, this)),
        index_(previous_ != nullptr ? previous_->index_ + 1 : 0),
        field_(field) {}

  Operand operand(at::Tensor tensor) const {
    return {std::move(tensor), owner_.operation(), name()};
  }
  // The format of the caller's tensor. A kernel is given a plain tensor whatever this says.
  Format format() const;
  // From an int, a list of them, or a tensor on the host.
  Integers integers() const;

 private:
  friend class Arguments;

  std::optional<std::size_t> position() const { return owner_.call_->binding->position_of(index_); }

  const Arguments& owner_;
  const Arg* previous_;
  std::size_t index_;
  Field field_;
};

class TensorArg : public Arg {
 public:
  TensorArg(Arguments* owner, std::string_view name) : TensorArg(owner, name, false) {}

  Operand operator()() const;
  // Converted to float32.
  at::Tensor wide() const;
  using Arg::format;
  using Arg::integers;

 protected:
  TensorArg(Arguments* owner, std::string_view name, bool optional)
      : Arg(owner, {name, Field::Type::kTensor, optional}) {}
};

// None reads as an undefined tensor.
struct OptionalTensorArg : TensorArg {
  OptionalTensorArg(Arguments* owner, std::string_view name) : TensorArg(owner, name, true) {}
};

// None reads as an empty list, and a lone tensor as a list of one.
struct TensorListArg : Arg {
  TensorListArg(Arguments* owner, std::string_view name)
      : Arg(owner, {name, Field::Type::kTensorList, true}) {}

  std::vector<Operand> operator()() const;
  using Arg::format;
};

// An int, float, bool or str.
template <typename T, Field::Type kType, bool kOptional>
struct ValueArg : Arg {
  ValueArg(Arguments* owner, std::string_view name) : Arg(owner, {name, kType, kOptional}) {}

  T operator()() const requires(!kOptional) { return value_or({}); }
  T value_or(T if_none) const;
  // Throws unless the value is one of these. None reads as the first.
  T among(std::initializer_list<T> allowed) const;
  // Throws unless the value numbers an axis of a tensor of this rank.
  std::int64_t axis_of(std::int64_t rank) const requires(kType == Field::Type::kInt);
};

using IntArg = ValueArg<std::int64_t, Field::Type::kInt, false>;
using OptionalIntArg = ValueArg<std::int64_t, Field::Type::kInt, true>;
using FloatArg = ValueArg<double, Field::Type::kFloat, false>;
using OptionalFloatArg = ValueArg<double, Field::Type::kFloat, true>;
using BoolArg = ValueArg<bool, Field::Type::kBool, false>;
using OptionalBoolArg = ValueArg<bool, Field::Type::kBool, true>;
using StringArg = ValueArg<std::string_view, Field::Type::kString, false>;
using OptionalStringArg = ValueArg<std::string_view, Field::Type::kString, true>;

// A torch.dtype or one of the vendor's codes, as dtype_numbered reads it.
struct DtypeArg : Arg {
  DtypeArg(Arguments* owner, std::string_view name) : Arg(owner, {name, Field::Type::kInt, true}) {}

  std::optional<at::ScalarType> operator()() const;
};

// None reads as an empty list.
struct IntListArg : Arg {
  IntListArg(Arguments* owner, std::string_view name)
      : Arg(owner, {name, Field::Type::kIntList, true}) {}

  Integers operator()() const { return integers(); }
};

struct BoolListArg : Arg {
  BoolListArg(Arguments* owner, std::string_view name)
      : Arg(owner, {name, Field::Type::kBoolList, true}) {}

  std::vector<bool> operator()() const;
};

// Integers such as sequence lengths, which a schema may take as an int, a list or a tensor.
struct IntegersArg : Arg {
  IntegersArg(Arguments* owner, std::string_view name)
      : Arg(owner, {name, Field::Type::kIntegers, true}) {}

  // Only a kernel may read a tensor that is on the device.
  Integers operator()() const { return integers(); }
  // Whether the values can be read at the call.
  bool on_host() const { return !tensor() || tensor().is_cpu(); }
  // Undefined unless the caller passed a tensor.
  Operand tensor() const { return operand(boxed().isTensor() ? boxed().toTensor() : at::Tensor()); }
};

}  // namespace softnpu
