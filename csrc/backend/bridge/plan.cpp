#include "backend/bridge/plan.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ExpandUtils.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DefaultDtype.h>

#include <bit>
#include <cstdlib>
#include <cstring>
#include <unordered_map>

#include "backend/bridge/host_call.h"
#include "backend/launch.h"
#include "backend/memory.h"

namespace softnpu {
namespace {

// About 4 MiB of signatures, or ten thousand ordinary calls.
constexpr std::size_t kRememberedWords = std::size_t{1} << 19;

struct Memory {
  struct Hash {
    std::size_t operator()(const Signature& signature) const { return signature.hash(); }
  };
  std::unordered_map<Signature, std::shared_ptr<const Plan>, Hash> plans;
  std::size_t words = 0;
};

thread_local Memory memory;

// Grows an out= tensor. What the device could never hold is the device's error, not the host's.
class RehearsalAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    if (bytes > Runtime::get().settings().device_memory)
      allocate_on(current_stream(current_device()), bytes);
    return c10::GetCPUAllocator()->allocate(bytes);
  }
  void copy_data(void* target, const void* source, std::size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }
};

// Fresh pages cost nothing until they are touched, so a small view of a large storage is cheap.
c10::Storage zeroed_storage(std::size_t bytes) {
  static RehearsalAllocator allocator;
  void* data = std::calloc(bytes + 1, 1);
  TORCH_CHECK_WITH(OutOfMemoryError, data != nullptr, "The host cannot spare ", bytes, " bytes.");
  return {c10::Storage::use_byte_size_t(), bytes, c10::DataPtr(data, data, &std::free, c10::kCPU),
          &allocator, /*resizable=*/true};
}

Stack stand_ins(Values arguments, bool ones) {
  std::unordered_map<const c10::StorageImpl*, c10::Storage> storages;
  std::unordered_map<const c10::TensorImpl*, at::Tensor> tensors;
  const auto stand_in = [&](const at::Tensor& tensor) {
    if (tensor.is_cpu() && tensor.dim() == 0) return tensor;
    at::Tensor& view = tensors[tensor.unsafeGetTensorImpl()];
    if (view.defined()) return view;
    c10::Storage& storage = storages[tensor.storage().unsafeGetStorageImpl()];
    if (!storage) storage = zeroed_storage(tensor.storage().nbytes());
    view = host_view(storage, tensor);
    return ones ? view.fill_(1) : view;
  };
  Stack stack;
  for (const c10::IValue& argument : arguments) {
    stack.push_back(argument.isDevice() ? c10::Device(c10::kCPU) : map_tensors(argument, stand_in));
  }
  return stack;
}

std::shared_ptr<const Plan> rehearse_on(const Operator& op, Values arguments, bool ones) {
  Stack stack = stand_ins(arguments, ones);
  if (op.generator) stack[*op.generator] = at::detail::createCPUGenerator();
  const Stack rehearsed = stack;
  run_on_host(op, stack);

  auto plan = std::make_shared<Plan>(op, stack);
  bool unchanged = true;
  for (const std::size_t index : op.written) {
    for_each_tensor_pair(arguments[index], rehearsed[index],
                         [&](const at::Tensor& before, const at::Tensor& after) {
                           plan->reshaped.push_back(Shape::of(after));
                           unchanged &= plan->reshaped.back().describes(before);
                         });
  }
  if (unchanged) plan->reshaped.clear();
  return plan;
}

}  // namespace

Shape Shape::of(const at::Tensor& tensor) {
  return {.dtype = tensor.scalar_type(),
          .sizes = at::DimVector(tensor.sizes()),
          .strides = at::DimVector(tensor.strides()),
          .offset = tensor.storage_offset(),
          .conjugate = tensor.is_conj()};
}

std::optional<Shape> Shape::for_result(const at::Tensor& tensor) {
  if (!tensor.defined()) return std::nullopt;
  TORCH_CHECK_NOT_IMPLEMENTED(
      tensor.layout() == at::kStrided && !tensor.is_quantized() && !tensor.is_nested(),
      "softnpu holds only dense tensors, and this operator gives a ", tensor.toString(), ".");
  Shape shape = of(tensor);
  if (!tensor.is_non_overlapping_and_dense()) {
    const auto packed = at::infer_dense_strides(tensor.sizes(), tensor.strides());
    shape.strides.assign(packed.begin(), packed.end());
  }
  return shape;
}

bool Shape::describes(const at::Tensor& tensor) const {
  return tensor.sizes().equals(sizes) && tensor.strides().equals(strides) &&
         tensor.storage_offset() == offset && tensor.is_conj() == conjugate;
}

Plan::Plan(const Operator& op, Values call_results) : fits_out_form(op.out_form != nullptr) {
  for (std::size_t index = 0; index < call_results.size(); ++index) {
    const bool is_new = !op.returned[index] && call_results[index].isTensor();
    results.push_back(is_new ? Shape::for_result(call_results[index].toTensor()) : std::nullopt);
    // An out= form that is written by hand may restride a tensor that is not contiguous, and a
    // loss's may go wrong unless it has room for every element's share.
    fits_out_form = fits_out_form && results.back() && !results.back()->conjugate &&
                    (op.structured || (call_results[index].toTensor().is_contiguous() &&
                                       !results.back()->sizes.empty()));
  }
}

Signature::Signature(const Operator& op, Values arguments) {
  Outputs outputs;
  for (const std::size_t index : op.written) {
    for_each_tensor(arguments[index], [&](const at::Tensor& tensor) {
      if (outputs.size() < outputs.capacity()) outputs.push_back(&tensor);
    });
  }
  words_.push_back(reinterpret_cast<std::intptr_t>(&op));
  words_.push_back(static_cast<int>(c10::get_default_dtype_as_scalartype()) * 2 +
                   static_cast<int>(at::globalContext().deterministicAlgorithms()));
  for (const c10::IValue& argument : arguments) add(argument, outputs);
}

// Each value starts with a word that says what follows, so no two calls spell the same words.
void Signature::add(const c10::IValue& value, const Outputs& outputs) {
  if (value.isTensor()) {
    add(value.toTensor(), outputs);
  } else if (value.isInt()) {
    words_.append({'i', value.toInt()});
  } else if (value.isBool()) {
    words_.push_back(value.toBool() ? 't' : 'f');
  } else if (value.isDouble()) {
    words_.append({'d', std::bit_cast<std::int64_t>(value.toDouble())});
  } else if (value.isList()) {
    words_.append({'l', std::ssize(value.toListRef())});
    for (const c10::IValue& element : value.toListRef()) add(element, outputs);
  } else if (value.isNone() || value.isGenerator() || value.isDevice()) {
    words_.push_back('n');
  } else {
    const std::string text = value.isString() ? value.toStringRef() : c10::str(value);
    add_bytes(text.data(), text.size());
  }
}

void Signature::add(const at::Tensor& tensor, const Outputs& outputs) {
  if (!tensor.defined()) return words_.push_back('u');
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  const int flags = int{impl.is_conj()} | int{impl.is_neg()} << 1 | int{impl.is_cpu()} << 2 |
                    int{impl.is_wrapped_number()} << 3;
  words_.push_back('T' | flags << 8 | static_cast<int>(tensor.scalar_type()) << 16 |
                   impl.dim() << 32);
  words_.append(impl.sizes().begin(), impl.sizes().end());
  words_.append(impl.strides().begin(), impl.strides().end());
  if (impl.is_cpu() && impl.dim() == 0) add_bytes(impl.data(), impl.itemsize());

  // Kernels reject some overlaps of an input with an output.
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    if (!tensor.is_alias_of(*outputs[index])) continue;
    words_.append({tensor.is_same(*outputs[index]) ? 's' : 'o', static_cast<std::int64_t>(index),
                   tensor.storage_offset() - outputs[index]->storage_offset()});
  }
}

void Signature::add_bytes(const void* data, std::size_t size) {
  words_.append({'b', static_cast<std::int64_t>(size)});
  const std::size_t start = words_.size();
  words_.resize(start + size / sizeof(std::int64_t) + 1);
  std::memcpy(&words_[start], data, size);
}

std::size_t Signature::hash() const {
  std::uint64_t sum = 0;
  for (const std::int64_t word : words_) {
    sum = (std::rotl(sum, 5) ^ static_cast<std::uint64_t>(word)) * 0x517cc1b727220a95;
  }
  return sum;
}

std::shared_ptr<const Plan> Signature::recall() const {
  const auto found = memory.plans.find(*this);
  return found != memory.plans.end() ? found->second : nullptr;
}

void Signature::remember(std::shared_ptr<const Plan> plan) const {
  if (!plan->reshaped.empty()) return;
  if (memory.words > kRememberedWords) memory = {};
  memory.words += words_.capacity();
  memory.plans.emplace(*this, std::move(plan));
}

std::shared_ptr<const Plan> rehearse(const Operator& op, Values arguments) {
  const HostScope scope;
  try {
    return rehearse_on(op, arguments, /*ones=*/false);
  } catch (const std::exception&) {
    return rehearse_on(op, arguments, /*ones=*/true);
  }
}

}  // namespace softnpu
