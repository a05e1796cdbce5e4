// Small helpers for Python's C API.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <unistd.h>

#include <initializer_list>
#include <utility>

#include "phi/errors.hpp"
#include "phi/view.hpp"

namespace phi {

// An owned reference, or null. It must be destroyed while the GIL is held.
class Ref {
 public:
  Ref() {}
  // Takes over a new reference, which is null if the call that gave it failed.
  explicit Ref(PyObject* object) : object_(object) {}
  static Ref borrow(PyObject* object) { return Ref(Py_XNewRef(object)); }

  Ref(const Ref& other) : object_(Py_XNewRef(other.object_)) {}
  Ref(Ref&& other) noexcept : object_(other.release()) {}
  // The old object goes last, because its finaliser may run any Python code.
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() { Py_XDECREF(object_); }

  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  PyObject* object_ = nullptr;
};

// Takes over a new reference, or throws if the call that gave it failed.
inline Ref checked(PyObject* object) {
  if (!object) throw PythonError{};
  return Ref(object);
}

// Runs `body`, which may ask for the GIL and does not throw. At exit, Python before 3.14 ends a
// daemon thread that asks for the GIL by unwinding it, which would run destructors without the GIL
// or abort the process. Like 3.14, park the thread instead.
template <class Body>
__attribute__((noinline)) void park_if_ended(const Body& body) {
  struct Guard {
    bool returned = false;
    ~Guard() {
      while (!returned) pause();
    }
  } guard;
  body();
  guard.returned = true;
}

// Calls a Python object. It returns null with an exception set on failure.
inline Ref call_python(PyObject* callable, PyObject* const* values, size_t count,
                       PyObject* names = nullptr) {
  PyObject* result;
  park_if_ended([&] { result = PyObject_Vectorcall(callable, values, count, names); });
  return Ref(result);
}

inline Ref call_python(PyObject* callable, std::initializer_list<PyObject*> values = {}) {
  return call_python(callable, values.begin(), values.size());
}

// Returns a tuple of Python integers, or null with an exception set.
inline Ref tuple_of(const Dims& values) {
  Ref tuple(PyTuple_New(values.rank()));
  for (int i = 0; tuple && i < values.rank(); ++i) {
    PyObject* value = PyLong_FromLongLong(values[i]);
    if (!value) return {};
    PyTuple_SET_ITEM(tuple.get(), i, value);
  }
  return tuple;
}

}  // namespace phi
