#include "ops/framework/binding.h"

#include <ATen/core/jit_type.h>

#include <algorithm>

#include "runtime/error.h"

namespace softnpu {
namespace {

// Whether a field of this type can read an argument that the schema spells as `spelt`.
bool can_read(Field::Type type, const std::string& spelt) {
  switch (type) {
    case Field::Type::kTensor:
      return spelt == "Tensor";
    case Field::Type::kTensorList:
      return spelt == "Tensor[]" || spelt == "Tensor";
    case Field::Type::kInt:
      return spelt == "int";
    case Field::Type::kFloat:
      return spelt == "float" || spelt == "Scalar";
    case Field::Type::kBool:
      return spelt == "bool";
    case Field::Type::kString:
      return spelt == "str";
    case Field::Type::kIntList:
      return spelt == "int[]";
    case Field::Type::kBoolList:
      return spelt == "bool[]";
    case Field::Type::kIntegers:
      return spelt == "int" || spelt == "int[]" || spelt == "Tensor";
  }
  return false;
}

}  // namespace

Binding::Binding(c10::FunctionSchema schema, std::vector<Field> fields, const Renames& renamed,
                 const Names& unread)
    : schema_(std::move(schema)),
      operation_(schema_.name().substr(schema_.name().rfind(':') + 1)),
      fields_(std::move(fields)),
      read_(schema_.arguments().size()) {
  for (const Field& field : fields_) {
    const auto rename = std::ranges::find(renamed, field.name, &Renames::value_type::first);
    bind(field, rename != renamed.end() ? rename->second : field.name);
  }
  for (const auto& [ours, theirs] : renamed) {
    if (std::ranges::count(fields_, ours, &Field::name) == 0)
      problems_.push_back(concat("the renamed ", ours, " is not a field"));
    if (!theirs.empty() && !schema_.argumentIndexWithName(theirs))
      problems_.push_back(concat(theirs, " is not in the schema"));
  }
  for (const std::string_view name : unread) {
    if (!schema_.argumentIndexWithName(name))
      problems_.push_back(concat(name, " is not in the schema"));
  }
  for (std::size_t position = 0; position < schema_.arguments().size(); ++position) {
    const std::string& name = schema_.arguments()[position].name();
    // A generator has no field, since it is only ever handed on by Arguments::forward_to.
    const bool is_generator = schema_.arguments()[position].type()->str() == "Generator?";
    if (std::ranges::count(unread, name) > 0) {
      note_read(position);
    } else if (!is_generator && std::ranges::count(positions_, std::optional(position)) == 0) {
      problems_.push_back(
          concat(name, " has no field, and is listed neither as unsupported nor as no_effect"));
    }
  }
}

void Binding::bind(const Field& field, std::string_view name) {
  const std::optional<int> position = schema_.argumentIndexWithName(name);
  positions_.emplace_back(position);
  if (!position) {
    if (!field.optional) problems_.push_back(concat("the field ", name, " is not in the schema"));
    return;
  }
  const c10::TypePtr& type = schema_.arguments()[*position].type();
  const auto optional = type->cast<c10::OptionalType>();
  if (!can_read(field.type, (optional ? optional->getElementType() : type)->str()) ||
      (optional && !field.optional)) {
    problems_.push_back(concat("the field ", field.name, " cannot read the type ", type->str()));
  }
}

std::optional<std::size_t> Binding::position_named(std::string_view name) const {
  if (const auto position = schema_.argumentIndexWithName(name)) return position;
  const auto field = std::ranges::find(fields_, name, &Field::name);
  return field != fields_.end() ? positions_[field - fields_.begin()] : std::nullopt;
}

}  // namespace softnpu
