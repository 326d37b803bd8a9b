// softnpu::launch, the public entry for tasks that users write.

#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "backend/format/plain_views.h"
#include "backend/launch.h"
#include "backend/memory.h"
#include "softnpu/launch.h"

namespace softnpu {
namespace {

void check_name(std::string_view name) {
  const auto is_control = [](unsigned char byte) { return byte < ' ' || byte == '\x7f'; };
  TORCH_CHECK_VALUE(!name.empty() && std::ranges::none_of(name, is_control),
                    "A task's name must be one line of text: not empty, and with no control "
                    "characters.");
}

// Checks one list of declared tensors, and narrows `device` to the one that they are on.
void check_tensors(std::string_view name, at::TensorList tensors, Access::Mode mode,
                   std::optional<at::Device>& device) {
  const bool written = mode == Access::Mode::kWrite;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    const at::Tensor& tensor = tensors[index];
    if (!tensor.defined()) continue;
    const auto label = [&] { return concat(name, written ? ": writes[" : ": reads[", index, "]"); };
    TORCH_CHECK_VALUE(tensor.is_privateuseone() || (tensor.is_cpu() && !written), label(),
                      " must be on an NPU", written ? "" : " or the CPU", ", but is on ",
                      tensor.device(), ".");
    TORCH_CHECK_VALUE(tensor.layout() == at::kStrided && tensor.has_storage() &&
                          !tensor.is_nested() && !tensor.is_quantized() &&
                          !tensor._is_zerotensor() &&
                          !tensor.unsafeGetTensorImpl()->is_python_dispatch() &&
                          !tensor.key_set().has(c10::DispatchKey::Functionalize) &&
                          !tensor.key_set().has_any(c10::functorch_transforms_ks),
                      label(),
                      " must be a strided tensor with memory of its own, not a sparse, nested, "
                      "quantized, fake or wrapper tensor.");
    if (tensor.is_cpu()) continue;
    TORCH_CHECK_VALUE(!device || device == tensor.device(), label(), " is on ", tensor.device(),
                      ", but another tensor of the task is on ", device.value_or(tensor.device()),
                      ".");
    device = tensor.device();
  }
}

// What a task keeps of one declared tensor.
struct Argument {
  at::Tensor alias;
  bool is_cpu_copy = false;
  std::shared_ptr<const Segment> segment;
};

// Makes new views for one run of a body, so that a body which reshapes its views cannot disturb a
// later replay. A view keeps its memory mapped, so one that escapes from the body cannot crash.
class HostViews {
 public:
  std::vector<at::Tensor> of(const std::vector<Argument>& arguments) {
    std::vector<at::Tensor> views;
    views.reserve(arguments.size());
    for (const Argument& argument : arguments) views.push_back(view_of(argument));
    return views;
  }

 private:
  at::Tensor view_of(const Argument& argument) {
    if (!argument.alias.defined()) return {};
    if (argument.is_cpu_copy) return argument.alias.clone();
    const c10::Storage& source = argument.alias.storage();
    // CPU kernels detect overlapping operands by their shared storage.
    c10::Storage& storage = storages_[source.unsafeGetStorageImpl()];
    if (!storage) {
      using Owner = std::shared_ptr<const Segment>;
      c10::DataPtr data(
          source.mutable_data(), new Owner(argument.segment),
          [](void* owner) { delete static_cast<Owner*>(owner); }, c10::kCPU);
      storage = c10::Storage(c10::Storage::use_byte_size_t(), source.nbytes(), std::move(data));
    }
    return host_view(storage, argument.alias);
  }

  std::unordered_map<const c10::StorageImpl*, c10::Storage> storages_;
};

std::vector<Argument> declare(Launch& task, PlainViews& plain, at::TensorList tensors,
                              Access::Mode mode) {
  const bool written = mode == Access::Mode::kWrite;
  std::vector<Argument> arguments;
  for (const at::Tensor& given : tensors) {
    Argument& argument = arguments.emplace_back();
    if (!given.defined()) continue;
    const at::Tensor tensor = written ? plain.writes(given) : plain.reads(given);
    argument.alias = written ? task.writes(tensor) : task.reads(tensor);
    argument.is_cpu_copy = tensor.is_cpu();
    if (!tensor.is_cpu()) argument.segment = access_at(tensor.storage().data_ptr()).segment;
  }
  return arguments;
}

void run_body(const TaskBody& body, const std::vector<Argument>& reads,
              const std::vector<Argument>& writes) {
  const UserKernelScope no_device_calls;
  const at::NoGradGuard no_grad;
  // The body must be the last owner of its views: freeing one that Python has seen takes the GIL.
  auto [read_views, write_views] = [&] {
    HostViews views;
    return std::pair(views.of(reads), views.of(writes));
  }();
  body(std::move(read_views), std::move(write_views));
}

}  // namespace

void launch(std::string_view name, at::TensorList reads, at::TensorList writes, TaskBody body) {
  check_name(name);
  TORCH_CHECK_VALUE(body, name, ": the body is empty.");
  std::optional<at::Device> device;
  check_tensors(name, reads, Access::Mode::kRead, device);
  check_tensors(name, writes, Access::Mode::kWrite, device);

  Launch task(intern(name), current_stream(device ? device->index() : current_device()));
  PlainViews plain;
  std::vector<Argument> written = declare(task, plain, writes, Access::Mode::kWrite);
  std::vector<Argument> read = declare(task, plain, reads, Access::Mode::kRead);
  // As after any in-place operator, autograd must notice if it had saved one of these.
  for (const at::Tensor& tensor : writes) {
    if (tensor.defined() && !tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
  }
  task.run([body = std::move(body), read = std::move(read), written = std::move(written)] {
    run_body(body, read, written);
  });
  plain.pack_written();
}

}  // namespace softnpu
