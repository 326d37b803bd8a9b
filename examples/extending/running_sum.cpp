// A kernel written in C++, as the PyTorch operator torch.ops.example.running_sum.

#include <softnpu/launch.h>
#include <torch/library.h>

#include <cmath>

namespace {

at::Tensor running_sum(const at::Tensor& x) {
  // Check arguments and allocate results here, on the caller's thread.
  TORCH_CHECK(x.dim() == 1 && x.scalar_type() == at::kFloat, "x must be a float32 vector");
  at::Tensor out = x.new_empty(x.sizes());

  softnpu::launch("example::running_sum", {x}, {out}, [](auto reads, auto writes) {
    const at::Tensor& input = reads[0];
    const float* values = input.const_data_ptr<float>();
    const at::Tensor& output = writes[0];
    float* sums = output.mutable_data_ptr<float>();
    double sum = 0;
    for (int64_t i = 0; i < input.numel(); ++i) {
      sum += values[i * input.stride(0)];
      // An error that depends on the data is reported by the next synchronise.
      TORCH_CHECK(std::isfinite(sum), "element ", i, " is not finite");
      sums[i] = static_cast<float>(sum);
    }
  });
  return out;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(example, library) {
  library.def("running_sum(Tensor x) -> Tensor");
  library.impl("running_sum", c10::DispatchKey::PrivateUse1, &running_sum);
}
