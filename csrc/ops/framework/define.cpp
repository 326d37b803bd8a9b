#include "ops/framework/define.h"

#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>
#include <torch/library.h>

#include <algorithm>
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

// Neither this nor the operators are ever destroyed: queued tasks point at them.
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

const CustomOperator& describe(Definition definition) {
  c10::FunctionSchema schema = torch::jit::parseSchema(definition.schema);
  schema.setAliasAnalysis(c10::AliasAnalysisKind::FROM_SCHEMA);
  std::string operation = schema.name().substr(schema.name().rfind(':') + 1);
  auto& op = *new CustomOperator{std::move(definition), {std::move(operation), std::move(schema)}};

  auto& positions = op.parameters.positions;
  const auto& arguments = op.parameters.schema.arguments();
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    positions[arguments[index].name()] = index;
  }
  const auto in_schema = positions;
  for (const auto& [ours, theirs] : op.definition.renamed) {
    positions.erase(ours);
    if (in_schema.contains(theirs)) positions[ours] = in_schema.at(theirs);
  }
  registry().push_back(&op);
  return op;
}

void add(Definition definition) {
  const CustomOperator& op = describe(std::move(definition));
  const c10::FunctionSchema& schema = op.parameters.schema;
  torch::Library& library = library_for(std::string(schema.getNamespace().value()));
  library.def(c10::FunctionSchema(schema), {at::Tag::pt2_compliant_tag});

  const std::string name = c10::toString(schema.operator_name());
  const auto implement = [&](DispatchKey key, torch::CppFunction function) {
    library.impl(name.c_str(), torch::dispatch(key, std::move(function)));
  };
  const auto boxed = [&](Kernel::Run run) {
    return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Kernel>(op, run));
  };
  if (op.definition.composite != nullptr) {
    return implement(DispatchKey::CompositeImplicitAutograd, boxed(&run_custom));
  }
  for (const DispatchKey key : {DispatchKey::PrivateUse1, DispatchKey::CPU, DispatchKey::Meta}) {
    implement(key, boxed(&run_custom));
  }
  implement(DispatchKey::Autograd, op.definition.backward.function != nullptr
                                       ? boxed(&run_with_autograd)
                                       : torch::autograd::autogradNotImplementedFallback());
  if (schema.is_mutable()) {
    implement(DispatchKey::ADInplaceOrView,
              torch::autograd::autogradNotImplementedInplaceOrViewFallback());
  }
}

Definition out_form_of(Definition definition) {
  std::string& schema = definition.schema;
  const bool has_keywords = schema.find("*,") != std::string::npos;
  schema.insert(schema.rfind(") ->"), has_keywords ? ", Tensor? workspace=None, Tensor[] out"
                                                   : ", Tensor? workspace=None, *, Tensor[] out");
  schema.insert(schema.find('('), ".out");
  definition.written.emplace_back("out");
  definition.backward = {};
  return definition;
}

}  // namespace

Define::Define(Definition definition) {
  std::replace(definition.schema.begin(), definition.schema.end(), '\n', ' ');
  if (definition.schema.find("::") > definition.schema.find('(')) {
    definition.schema.insert(0, "npu::");
  }
  if (definition.has_out_form) add(out_form_of(definition));
  definition.has_out_form = false;
  add(std::move(definition));
}

const std::vector<const CustomOperator*>& custom_operators() {
  return registry();
}

}  // namespace softnpu
