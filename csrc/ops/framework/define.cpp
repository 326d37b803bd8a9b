#include "ops/framework/define.h"

#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>
#include <torch/library.h>

#include <algorithm>
#include <atomic>
#include <map>

#include "ops/framework/run.h"

namespace softnpu {
namespace {

using c10::DispatchKey;

class Kernel final : public c10::OperatorKernel {
 public:
  using Run = void (*)(const CustomOperator&, const c10::OperatorHandle&, Stack&);

  Kernel(const CustomOperator& op, Run run) : op_(op), run_(run) {}
  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet /*keys*/, Stack* stack) {
    run_(op_, handle, *stack);
  }

 private:
  const CustomOperator& op_;
  Run run_;
};

// Never destroyed, since that would unregister operators which queued tasks still use.
torch::Library& library_for(const std::string& space) {
  static auto& libraries = *new std::map<std::string, torch::Library>;
  return libraries
      .try_emplace(space, torch::Library::FRAGMENT, space, std::nullopt, __FILE__, __LINE__)
      .first->second;
}

std::vector<const CustomOperator*>& registry() {
  static auto& operators = *new std::vector<const CustomOperator*>;
  return operators;
}

CustomOperator::Traits completed(CustomOperator::Traits traits) {
  std::string& schema = traits.schema;
  std::ranges::replace(schema, '\n', ' ');
  if (schema.find("::") > schema.find('(')) schema.insert(0, "npu::");
  if (traits.is_random) schema.insert(schema.rfind(") ->"), ", int call_number=0");
  if (!traits.has_out_form) return traits;
  const bool has_keywords = schema.find("*,") != std::string::npos;
  schema.insert(schema.rfind(") ->"), concat(", Tensor? workspace=None, ",
                                             has_keywords ? "" : "*, ", "Tensor(a!)[] out"));
  schema.insert(schema.find('('), ".out");
  traits.backward = {};
  return traits;
}

Names unread_arguments(const CustomOperator::Traits& traits) {
  Names unread = traits.unsupported;
  unread.insert(unread.end(), traits.no_effect.begin(), traits.no_effect.end());
  // The framework reads `out` itself, and no kernel here needs a workspace.
  if (traits.has_out_form) unread.insert(unread.end(), {"workspace", "out"});
  if (traits.is_random) unread.emplace_back("call_number");
  return unread;
}

std::vector<std::string> problems_of(const CustomOperator& op) {
  std::vector<std::string> problems = op.binding.problems();
  Names named = op.traits.on_host;
  if (!op.traits.packed_weight.empty()) named.push_back(op.traits.packed_weight);
  for (const std::string_view name : named) {
    if (!op.binding.schema().argumentIndexWithName(name))
      problems.push_back(concat(name, " is not in the schema"));
  }
  // An optional field may be missing from one variant's schema, but not from all of them. Variants
  // are told by their common fields, since a derived struct starts with those of its base.
  const std::vector<Field>& fields = op.binding.fields();
  for (std::size_t field = 0; field < fields.size(); ++field) {
    const auto binds = [&](const CustomOperator* other) {
      const std::vector<Field>& others = other->binding.fields();
      return field < others.size() && other->binding.position_of(field) &&
             std::equal(fields.begin(), fields.begin() + static_cast<std::ptrdiff_t>(field) + 1,
                        others.begin());
    };
    if (!binds(&op) && std::ranges::none_of(registry(), binds))
      problems.push_back(concat("the field ", fields[field].name, " is in no variant's schema"));
  }
  try {
    if (!op.traits.backward.calls.empty()) check_backward(op);
  } catch (const c10::Error& error) {
    problems.emplace_back(error.what_without_backtrace());
  }
  return problems;
}

void implement(const c10::FunctionSchema& schema, DispatchKey key, torch::CppFunction function) {
  library_for(std::string(schema.getNamespace().value()))
      .impl(c10::toString(schema.operator_name()).c_str(),
            torch::dispatch(key, std::move(function)));
}

void declare(const CustomOperator& op, c10::FunctionSchema schema) {
  std::vector tags{at::Tag::pt2_compliant_tag};
  if (op.traits.is_random) tags.push_back(at::Tag::nondeterministic_seeded);
  schema.setAliasAnalysis(c10::AliasAnalysisKind::FROM_SCHEMA);
  torch::Library& library = library_for(std::string(schema.getNamespace().value()));
  library.def(std::move(schema), {tags.begin(), tags.end()});
}

}  // namespace

CustomOperator::CustomOperator(Traits given, const Arguments& prototype, bool is_composite,
                               bool has_kernel)
    : traits(completed(std::move(given))),
      binding(torch::jit::parseSchema(traits.schema), prototype.fields(), traits.renamed,
              unread_arguments(traits)),
      is_composite(is_composite),
      has_kernel(has_kernel) {
  for (const std::string_view name : traits.unsupported) {
    if (const auto position = binding.schema().argumentIndexWithName(name))
      unsupported_positions.push_back(*position);
  }
}

void register_operator(const CustomOperator& op) {
  registry().push_back(&op);
  const c10::FunctionSchema& schema = op.binding.schema();
  declare(op, schema);
  const auto boxed = [&](Kernel::Run run) {
    return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Kernel>(op, run));
  };
  if (op.is_composite)
    return implement(schema, DispatchKey::CompositeImplicitAutograd, boxed(&run_custom));
  // The last key catches calls whose tensors are all None or sparse, so that the error names them.
  for (const DispatchKey key : {DispatchKey::PrivateUse1, DispatchKey::CPU, DispatchKey::Meta,
                                DispatchKey::CompositeExplicitAutograd})
    implement(schema, key, boxed(&run_custom));
  implement(schema, DispatchKey::Autograd,
            op.traits.backward.calls.empty() ? torch::autograd::autogradNotImplementedFallback()
                                             : boxed(&run_with_autograd));
  if (schema.is_mutable() && !schema.returns().empty()) {
    const c10::FunctionSchema twin = functional_twin_of(schema);
    declare(op, twin);
    implement(twin, DispatchKey::CompositeExplicitAutograd, boxed(&run_on_copies));
    implement(schema, DispatchKey::Functionalize, boxed(&run_functionalized));
  }
}

const std::vector<const CustomOperator*>& custom_operators() {
  return registry();
}

std::int64_t next_call_number() {
  static std::atomic<std::int64_t> calls = 0;
  return ++calls;
}

void check_definitions() {
  std::string report;
  for (const CustomOperator* op : registry()) {
    for (const std::string& problem : problems_of(*op))
      report += concat("\n  ", op->binding.schema().operator_name(), ": ", problem);
  }
  if (!report.empty()) throw std::logic_error("Operators disagree with their schemas:" + report);
}

}  // namespace softnpu
