// Binds an operator's argument struct to its schema. This happens once, when the library loads, so
// that a call finds each argument by its position and a mismatch stops the import.
#pragma once

#include <ATen/core/function_schema.h>

#include <atomic>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace softnpu {

using Names = std::vector<std::string_view>;
// Pairs of a field's name and the name that one schema has for it, or "" if it has none.
using Renames = std::vector<std::pair<std::string_view, std::string_view>>;

// What one field of an argument struct asks of the schema.
struct Field {
  enum class Type {
    kTensor,
    kTensorList,
    kInt,
    kFloat,
    kBool,
    kString,
    kIntList,
    kBoolList,
    kIntegers,
  };

  bool operator==(const Field&) const = default;

  std::string_view name;
  Type type;
  bool optional;  // The argument may be None, or missing from the schema.
};

class Binding {
 public:
  // `unread` names the schema's arguments that need no field.
  Binding(c10::FunctionSchema schema, std::vector<Field> fields, const Renames& renamed,
          const Names& unread);

  const c10::FunctionSchema& schema() const { return schema_; }
  // The operator's name, without its namespace or overload.
  std::string_view operation() const { return operation_; }
  const std::vector<Field>& fields() const { return fields_; }
  // One sentence for each disagreement between the struct and the schema.
  const std::vector<std::string>& problems() const { return problems_; }

  // Where the schema has the field with this index. Empty if this schema lacks it.
  std::optional<std::size_t> position_of(std::size_t field) const { return positions_[field]; }
  // Searches the schema's names first, and then the fields' names.
  std::optional<std::size_t> position_named(std::string_view name) const;

  // A test uses these to find a field that was declared and then forgotten.
  void note_read(std::size_t position) const {
    if (!was_read(position)) read_[position].store(true, std::memory_order_relaxed);
  }
  bool was_read(std::size_t position) const {
    return read_[position].load(std::memory_order_relaxed);
  }

 private:
  void bind(const Field& field, std::string_view name);

  c10::FunctionSchema schema_;
  std::string operation_;
  std::vector<Field> fields_;
  std::vector<std::optional<std::size_t>> positions_;
  std::vector<std::string> problems_;
  mutable std::vector<std::atomic<bool>> read_;
};

}  // namespace softnpu
