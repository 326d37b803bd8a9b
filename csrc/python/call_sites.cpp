// Tells the runtime's observers which line of the user's program is running.

#include <map>
#include <string>

#include "python/bindings.h"
#include "runtime/observer.h"

namespace py = pybind11;

namespace softnpu {
namespace {

struct Code {
  py::object code;  // Keeps its address from being reused.
  std::string file;
  bool is_library = false;
  std::map<int, std::string> lines;
};

bool is_library(const std::string& file) {
  return file.find("/torch/") != std::string::npos ||
         file.find("/torch_npu/") != std::string::npos || file.ends_with("/contextlib.py") ||
         file.ends_with("/softnpu/extending.py");
}

const char* innermost_user_line() {
  if (Py_IsInitialized() == 0 || PyGILState_GetThisThreadState() == nullptr) return nullptr;
  const py::gil_scoped_acquire acquire;
  static auto& known = *new std::map<PyObject*, Code>;  // Never destroyed: tasks point into it.
  auto held = py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (held) {
    auto* frame = reinterpret_cast<PyFrameObject*>(held.ptr());
    auto code =
        py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
    Code& entry = known[code.ptr()];
    if (!entry.code) {
      entry.file = py::bytes(code.attr("co_filename").attr("encode")("utf-8", "replace"));
      entry.is_library = is_library(entry.file);
      entry.code = std::move(code);
    }
    if (!entry.is_library) {
      const int number = PyFrame_GetLineNumber(frame);
      std::string& line = entry.lines[number];
      if (line.empty()) line = concat(entry.file, ":", number);
      return line.c_str();
    }
    held = py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetBack(frame)));
  }
  return nullptr;
}

}  // namespace

void report_call_sites() {
  set_site_hook(innermost_user_line);
}

}  // namespace softnpu
