// Calling Python from the runtime's threads, and freeing Python objects from them.
//
// A thread that asks for the GIL while the interpreter finalises is killed, which usually aborts
// the process. So every such call goes through `with_python`, and an exit handler closes it first.
#pragma once

#include <pybind11/pybind11.h>

#include <functional>
#include <memory>

namespace softnpu {

// Needs the GIL. The result may be dropped on any thread and under any lock: the object is only
// queued then, and a Python thread releases it soon afterwards.
std::shared_ptr<PyObject> share_with_tasks(pybind11::object object);

// Calls `use` with the GIL held. Returns false, without calling it, once Python is exiting.
//
// `use` must not throw. It must call Python code through the C API, with no pybind11 object in
// scope, because a thread that is killed runs destructors without the GIL.
bool with_python(const std::function<void()>& use);

// For the exit handler; needs the GIL. Refuses further calls from other threads, and waits a few
// seconds for those in progress. Returns false if one is still stuck.
bool close_python_calls();

}  // namespace softnpu
