// An aclnn operator is called in two phases. aclnnXGetWorkspaceSize checks the arguments and makes
// an executor, and aclnnX launches that executor on a stream.
#pragma once

#include <functional>
#include <vector>

#include "acl/opapi/descriptors.h"

namespace softnpu::acl {

using Tensors = std::vector<at::Tensor>;

struct Executor {
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  // The task. It gets host aliases of the inputs and outputs.
  std::function<void(const Tensors& inputs, const Tensors& outputs)> body;
};

// The first phase. `check` gets the operator's name, and throws if an argument is bad.
aclnnStatus prepare(const char* name, std::uint64_t* workspace_size, aclOpExecutor** executor,
                    const std::function<Executor(const char*)>& check);
aclnnStatus execute(const char* name, aclOpExecutor* executor, aclrtStream stream);

}  // namespace softnpu::acl

// Defines an operator's second phase. The workspace is unused, since its size is always 0.
#define SOFTNPU_SECOND_PHASE(name)                                                            \
  aclnnStatus name(void* /*workspace*/, uint64_t /*workspace_size*/, aclOpExecutor* executor, \
                   aclrtStream stream) {                                                      \
    return softnpu::acl::execute(#name, executor, stream);                                    \
  }
