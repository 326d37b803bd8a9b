// An operator's two phases.
#pragma once

#include <functional>
#include <vector>

#include "acl/opapi/descriptors.h"

namespace softnpu::acl {

using Tensors = std::vector<at::Tensor>;

struct Executor {
  Tensors inputs;
  Tensors outputs;
  std::function<void(const Tensors& inputs, const Tensors& outputs)> body;  // On host aliases.
};

// The first phase. `check` gets the operator's name, and throws if an argument is bad.
aclnnStatus prepare(const char* name, std::uint64_t* workspace_size, aclOpExecutor** executor,
                    const std::function<Executor(const char*)>& check);
aclnnStatus execute(const char* name, aclOpExecutor* executor, aclrtStream stream);

}  // namespace softnpu::acl

// No operator asks for a workspace.
#define SOFTNPU_SECOND_PHASE(name)                                                            \
  aclnnStatus name(void* /*workspace*/, uint64_t /*workspace_size*/, aclOpExecutor* executor, \
                   aclrtStream stream) {                                                      \
    return softnpu::acl::execute(#name, executor, stream);                                    \
  }
