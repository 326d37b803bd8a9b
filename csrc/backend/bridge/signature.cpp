#include "backend/bridge/signature.h"

#include <c10/core/DefaultDtype.h>

#include <bit>
#include <unordered_map>

namespace softnpu {
namespace {

// About 4 MiB of signatures, or ten thousand ordinary calls. A full cache starts again.
constexpr std::size_t kCachedWords = std::size_t{1} << 19;

struct Cache {
  struct Hash {
    std::size_t operator()(const Signature& signature) const { return signature.hash(); }
  };
  std::unordered_map<Signature, std::shared_ptr<const Plan>, Hash> plans;
  std::size_t words = 0;
};

thread_local Cache cache;

}  // namespace

Signature::Signature(const Operator& op, Values arguments) {
  Outputs outputs;
  for (const std::size_t index : op.written) {
    for_each_tensor(arguments[index], [&](const at::Tensor& tensor) {
      if (outputs.size() < outputs.capacity()) outputs.push_back(&tensor);
    });
  }
  words_.push_back(reinterpret_cast<std::intptr_t>(&op));
  words_.push_back(static_cast<int>(c10::get_default_dtype_as_scalartype()));
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    if (op.is_plain_scalar[index] && !arguments[index].isNone()) {
      words_.append({'n', static_cast<int>(arguments[index].toScalar().type())});
    } else {
      add(arguments[index], outputs);
    }
  }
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
    words_.push_back('-');
  } else {
    const std::string text = value.isString() ? value.toStringRef() : c10::str(value);
    words_.append({'b', std::ssize(text)});
    words_.append(text.begin(), text.end());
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

  // Kernels reject some overlaps of an input with an output.
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    if (!tensor.is_alias_of(*outputs[index])) continue;
    words_.append({tensor.is_same(*outputs[index]) ? 's' : 'o', static_cast<std::int64_t>(index),
                   tensor.storage_offset() - outputs[index]->storage_offset()});
  }
}

std::size_t Signature::hash() const {
  std::uint64_t sum = 0;
  for (const std::int64_t word : words_) {
    sum = (std::rotl(sum, 5) ^ static_cast<std::uint64_t>(word)) * 0x517cc1b727220a95;
  }
  return sum;
}

std::shared_ptr<const Plan> Signature::cached_plan() const {
  const auto found = cache.plans.find(*this);
  return found != cache.plans.end() ? found->second : nullptr;
}

void Signature::cache_plan(std::shared_ptr<const Plan> plan) const {
  if (cache.words > kCachedWords) cache = {};
  cache.words += words_.capacity();
  cache.plans.insert_or_assign(*this, std::move(plan));
}

}  // namespace softnpu
