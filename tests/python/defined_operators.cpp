// Operators that test_definitions.py builds against the framework.

#include "ops/framework/define.h"

namespace softnpu {
namespace {

struct ScaleArgs : Arguments {
  TensorListArg tensors{this, "tensors"};
  TensorArg factor{this, "factor"};
};

const Define<ScaleArgs> scale_each({
    .schema = "fixture::scale_each(Tensor[] tensors, Tensor factor) -> Tensor[]",
    .shapes = [](const ScaleArgs& args) -> Results {
      std::vector<Shaped> shapes;
      for (const Operand& tensor : args.tensors()) shapes.push_back(like(tensor));
      return {shapes};
    },
    .kernel =
        [](const ScaleArgs& args, const Outputs& outputs) {
          for (std::size_t index = 0; index < outputs.size(); ++index)
            outputs[index].copy_(args.tensors()[index].mul(args.factor()));
        },
    .backward = {.calls = "fixture::scale_each_backward",
                 .passes = {{"gradients", gradient_of(0)}},
                 .gives = {"tensors", "factor"}},
});

struct ScaleGradientArgs : ScaleArgs {
  TensorListArg gradients{this, "gradients"};
};

const Define<ScaleGradientArgs> scale_each_backward({
    .schema = R"(fixture::scale_each_backward(Tensor[] gradients, Tensor[] tensors, Tensor factor)
        -> (Tensor[], Tensor))",
    .composite = [](const ScaleGradientArgs& args) -> Stack {
      std::vector<at::Tensor> of_tensors;
      at::Tensor of_factor = args.factor().mul(0);
      for (const Operand& gradient : args.gradients()) {
        of_factor = of_factor.add(gradient.mul(args.tensors()[of_tensors.size()]).sum());
        of_tensors.push_back(gradient.mul(args.factor()));
      }
      return {of_tensors, of_factor};
    },
});

struct MistakenArgs : Arguments {
  TensorArg input{this, "input"};
  OptionalTensorArg bias{this, "bais"};
  IntArg epsilon{this, "epsilon"};
  IntArg dim{this, "dim"};
  BoolArg keepdim{this, "keepdim"};
};

const Define<MistakenArgs> mistaken({
    .schema = "fixture::mistaken(Tensor input, Tensor? bias, float epsilon, int? dim) -> Tensor",
    .backward = {.calls = "npu::npu_fast_gelu_backward",
                 .passes = {{"grad_output", gradient_of(0)}},
                 .gives = {"input"}},
    .unsupported = {"scale"},
});

}  // namespace
}  // namespace softnpu

extern "C" const char* definition_problems() {
  static std::string report;
  try {
    softnpu::check_definitions();
  } catch (const std::logic_error& error) {
    report = error.what();
  }
  return report.c_str();
}
