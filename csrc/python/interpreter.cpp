#include "python/interpreter.h"

#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "runtime/runtime.h"

namespace py = pybind11;

namespace softnpu {
namespace {

using ThreadId = unsigned long;  // What PyThread_get_thread_ident returns.

// Nothing waits for the GIL while it holds this mutex.
struct State {
  std::mutex mutex;
  std::condition_variable call_ended;
  std::multiset<ThreadId> callers;  // The threads that are inside with_python.
  std::optional<ThreadId> exiting_thread;
  std::vector<PyObject*> dropped;
};

State& state() {
  static auto* instance = new State;  // Never destroyed: the runtime's threads outlive exit.
  return *instance;
}

int release_dropped(void* /*unused*/) {
  std::unique_lock lock(state().mutex);
  const std::vector<PyObject*> objects = std::exchange(state().dropped, {});
  lock.unlock();
  for (PyObject* object : objects) Py_DECREF(object);
  return 0;
}

void drop(PyObject* object) {
  if (Runtime::in_bad_fork()) return;  // The mutex may belong to a thread of the parent.
  const std::lock_guard lock(state().mutex);
  if (state().exiting_thread) return;
  // If Python's queue of pending calls is full, the next share_with_tasks releases the objects.
  if (state().dropped.empty()) Py_AddPendingCall(release_dropped, nullptr);
  state().dropped.push_back(object);
}

// Python kills a thread by unwinding its stack. This stops that short of frames that would abort.
struct SleepIfKilled {
  ~SleepIfKilled() {
    while (!returned) pause();
  }
  bool returned = false;
};

// Returns the threads that are still inside with_python afterwards.
std::multiset<ThreadId> wait_for_callers(std::chrono::seconds patience) {
  const py::gil_scoped_release release;
  std::unique_lock lock(state().mutex);
  state().call_ended.wait_for(lock, patience, [] { return state().callers.empty(); });
  return state().callers;
}

}  // namespace

std::shared_ptr<PyObject> share_with_tasks(py::object object) {
  release_dropped(nullptr);  // Pending calls run only while the main thread runs Python code.
  return {object.release().ptr(), drop};
}

bool with_python(const std::function<void()>& use) {
  const ThreadId thread = PyThread_get_thread_ident();
  std::unique_lock lock(state().mutex);
  // The exiting thread itself may still launch tasks, from later exit handlers.
  if (state().exiting_thread.value_or(thread) != thread || Py_IsInitialized() == 0) return false;
  const auto entry = state().callers.insert(thread);
  lock.unlock();
  {
    SleepIfKilled guard;
    const PyGILState_STATE gil = PyGILState_Ensure();
    use();
    PyGILState_Release(gil);
    guard.returned = true;
  }
  lock.lock();
  state().callers.erase(entry);
  state().call_ended.notify_all();
  return true;
}

bool close_python_calls() {
  if (Runtime::in_bad_fork()) return true;
  {
    const std::lock_guard lock(state().mutex);
    state().exiting_thread = PyThread_get_thread_ident();
  }
  constexpr std::chrono::seconds kTimeToFinish{5};
  constexpr std::chrono::seconds kTimeToStop{2};
  // A long computation is interrupted, since being killed inside a PyTorch call would abort.
  for (const ThreadId thread : wait_for_callers(kTimeToFinish)) {
    PyThreadState_SetAsyncExc(thread, PyExc_SystemExit);
  }
  return wait_for_callers(kTimeToStop).empty();
}

}  // namespace softnpu
