// Turns work on device tensors into a task. An operator declares each tensor that it touches and
// gets back a host alias: a CPU tensor over the same memory, with frozen sizes, that owns nothing.
// The task's body uses those aliases alone.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include <string_view>
#include <utility>

#include "backend/host_scope.h"
#include "backend/warnings.h"
#include "runtime/event.h"
#include "runtime/runtime.h"

namespace softnpu {

// A CPU tensor with the dtype, sizes, strides, offset and lazy flags of `like`.
at::Tensor host_view(c10::Storage storage, const at::Tensor& like);

class Launch {
 public:
  // `name` must be a literal, or come from intern().
  Launch(std::string_view name, Stream& stream, TaskKind kind = TaskKind::kKernel);
  // On the current stream of the tensor's device.
  Launch(std::string_view name, const at::Tensor& on, TaskKind kind = TaskKind::kKernel);

  Stream& stream() const { return stream_; }

  // Declare writes first: an input then shares its alias's storage with an output that it
  // overlaps, which is how CPU kernels detect that. Undefined tensors stay undefined.
  at::Tensor writes(const at::Tensor& tensor);
  // A CPU tensor is copied, so the caller may change it as soon as the launch returns.
  at::Tensor reads(const at::Tensor& tensor);
  at::Tensor reads(const std::optional<at::Tensor>& tensor);
  // For a CPU tensor that the task uses in place. It must be pinned, unless the launch waits.
  at::Tensor borrows(const at::Tensor& tensor, Access::Mode mode);

  // For a body that reaches a storage by address, and tells the checker itself what it touched.
  // Returns the storage's start on the device.
  const void* addresses(const at::Tensor& tensor, Access::Mode mode);
  const std::vector<Access>& accesses() const { return task_.accesses; }

  // Null in a real run.
  DryRunNotes* dry_run_notes() const { return task_.dry_run.get(); }

  // For a body that blocks: it starts after `ready`, runs on `worker`, and records `done`.
  void block_between(const Event& ready, Event& done, Worker worker) {
    ready.precede(task_);
    done.follow(task_);
    task_.worker = worker;
  }

  // The body may run later, on another thread, and more than once.
  template <typename Body>
  void run(Body body) {
    task_.body = [body = std::move(body), name = task_.name, settings = ThreadSettings::current()] {
      const HostScope scope(settings);
      try {
        body();
      } catch (const std::exception&) {
        rethrow_for_stream(name);
      }
    };
    if (task_.dry_run) keep_results_finite();
    Runtime::get().scheduler().launch(stream_, std::move(task_));
  }

  // For a body that calls neither PyTorch nor OpenMP, and throws nothing. It costs less.
  void run_without_pytorch(std::function<void()> body) {
    task_.body = std::move(body);
    Runtime::get().scheduler().launch(stream_, std::move(task_));
  }
  // For such a body: declares a device tensor, and returns the host's address of its first element.
  void* pointer_to(const at::Tensor& tensor, Access::Mode mode);

  // Synchronises the stream and runs the body now; what it throws reaches the caller. The body may
  // call writes() and reads() for tensors that it has only just allocated or resized.
  template <typename Body>
  void run_and_wait(const Body& body) {
    note_synchronization();
    task_.body = [&] {
      const HostScope scope;
      try {
        body();
      } catch (const std::exception&) {
        rethrow_if_out_of_memory(task_.name);
        throw;
      }
    };
    Runtime::get().scheduler().launch_and_wait(stream_, task_);
  }

 private:
  // Overlap is only tracked for this many outputs, to keep long tensor lists linear.
  static constexpr std::size_t kTrackedWrites = 8;

  struct Written {
    at::Tensor tensor;
    at::Tensor alias;
  };

  // These are called while handling what a body threw. The first throws a WorkspaceError if that
  // was a failed allocation; the second also strips PyTorch's C++ backtrace from other errors.
  static void rethrow_if_out_of_memory(std::string_view name);
  [[noreturn]] static void rethrow_for_stream(std::string_view name);

  void keep_results_finite();

  // Returns the start of the tensor's storage.
  const void* declare(const at::Tensor& tensor, Access::Mode mode);
  at::Tensor alias(const at::Tensor& tensor, Access::Mode mode);

  Stream& stream_;
  Task task_;
  c10::SmallVector<Written, kTrackedWrites> written_;
  std::vector<at::Tensor> dry_run_outputs_;  // The aliases of all that is written.
};

}  // namespace softnpu
