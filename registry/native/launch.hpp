// Calls a native kernel. Both the native and the Python call path end here.
#pragma once

#include "attributes.hpp"
#include "phi/kernel.hpp"
#include "readers.hpp"
#include "workspace.hpp"

namespace phi {

template <class Pointer>
Pointer from_capsule(PyObject* capsule, const char* name) {
  if (capsule == Py_None) return nullptr;
  void* pointer = PyCapsule_GetPointer(capsule, name);
  if (!pointer) throw PythonError{};
  return reinterpret_cast<Pointer>(pointer);
}

// The arguments of a kernel call that do not depend on shapes. It mirrors `Launch` in
// dispatch/launch.py, and borrows from it.
struct Launch {
  enum Field { kKernel, kOp, kContext, kLibrary, kThreads, kOutputCount, kDtypes, kFieldCount };

  Launch() {}
  explicit Launch(PyObject* fields) {
    require(PyTuple_Check(fields) && PyTuple_GET_SIZE(fields) == kFieldCount, "not a Launch.");
    const auto field = [&](Field position) { return PyTuple_GET_ITEM(fields, position); };
    kernel = from_capsule<KernelFunction>(field(kKernel), kKernelCapsuleName);
    op = field(kOp);
    ctx = field(kContext);
    library = from_capsule<Library*>(field(kLibrary), Library::kCapsuleName);
    threads = static_cast<int>(integer_from_python(field(kThreads)));
    output_count = static_cast<int>(integer_from_python(field(kOutputCount)));
    dtypes = field(kDtypes);
    require(kernel && PyTuple_Check(dtypes) && output_count <= KernelCall::kMaxResults,
            "not a Launch.");
  }

  KernelFunction kernel = nullptr;
  PyObject* op;
  PyObject* ctx;
  // Null for the library of the first array.
  Library* library;
  int threads;
  int output_count;
  // The NumPy dtype in which the kernel takes each input.
  PyObject* dtypes;
};

// Reads one of a tuple of NumPy dtypes. It returns false if no kernel takes that dtype.
inline bool read_dtype_at(PyObject* dtypes, int position, DType& dtype) {
  PyObject* item =
      position < PyTuple_GET_SIZE(dtypes) ? PyTuple_GET_ITEM(dtypes, position) : Py_None;
  return PyArray_DescrCheck(item) && read_dtype(reinterpret_cast<PyArray_Descr*>(item), dtype);
}

// Runs the kernel on the descriptors and attributes in `workspace`. `first_library` is that of the
// first array, or null if all inputs are numbers. If the kernel writes to `out`, which may be null,
// that is returned.
inline PyObject* launch_kernel(const Launch& launch, const Workspace& workspace, int input_count,
                               int attribute_count, Library* first_library, PyObject* out,
                               bool is_traced) {
  KernelCall call;
  call.inputs = workspace.inputs.data();
  call.input_count = input_count;
  call.attributes = workspace.attributes.data();
  call.attribute_count = attribute_count;
  call.library = launch.library ? launch.library : first_library ? first_library : &numpy_library;
  call.device = kHost;
  for (int i = 0; i < input_count; ++i) call.device = std::max(call.device, call.inputs[i].device);
  call.threads = launch.threads;
  call.is_traced = is_traced;
  call.op = launch.op;
  call.ctx = launch.ctx;
  if (out && workspace.out.device == call.device) call.out = &workspace.out.view;
  if (!launch.kernel(call)) return nullptr;
  if (call.wrote_out) return Py_NewRef(out);

  const auto result = [&](int slot) {
    return call.results[slot] ? call.results[slot].release() : Py_NewRef(Py_None);
  };
  // Where flags choose an op's results, its schema names one, and the kernel fills further slots.
  int count = launch.output_count;
  while (count < KernelCall::kMaxResults && call.results[count]) ++count;
  if (count == 1) return result(0);
  PyObject* results = PyTuple_New(count);
  for (int slot = 0; results && slot < count; ++slot) {
    PyTuple_SET_ITEM(results, slot, result(slot));
  }
  return results;
}

// Runs the kernel for Python, on a tuple of checked inputs and a dict of normalised attributes.
// `out` is None, or an array that Python has found to be writable. It returns NotImplemented if
// Python must convert an input first.
inline PyObject* launch_from_python(const Launch& launch, Readers& readers, PyObject* inputs,
                                    PyObject* attrs, PyObject* out, bool is_traced) {
  require(PyTuple_Check(inputs) && PyDict_Check(attrs), "launch takes a tuple and a dict.");
  // The list keeps the strings alive, whatever happens to the dict while the GIL is released.
  const Ref values = checked(PyDict_Values(attrs));
  const int attribute_count = static_cast<int>(PyList_GET_SIZE(values.get()));
  const WorkspaceLease lease;
  Workspace& workspace = *lease;
  const int input_count = static_cast<int>(PyTuple_GET_SIZE(inputs));
  workspace.reserve(input_count, attribute_count);
  Library* first_library = nullptr;
  for (int i = 0; i < input_count; ++i) {
    PyObject* value = PyTuple_GET_ITEM(inputs, i);
    Operand& operand = workspace.inputs[i];
    const InputKind kind = readers.read(value, operand);
    if (kind.readability == Readability::kFailed) return nullptr;
    DType dtype;
    const bool is_ready = kind.readability != Readability::kUnreadable &&
                          read_dtype_at(launch.dtypes, i, dtype) &&
                          (operand.is_number ? convert_number(value, dtype, operand)
                                             : kind.library && operand.view.dtype == dtype);
    if (!is_ready) Py_RETURN_NOTIMPLEMENTED;
    if (!first_library) first_library = kind.library;
  }
  if (out != Py_None) {
    const InputKind kind = readers.read(out, workspace.out);
    if (kind.readability == Readability::kFailed) return nullptr;
    if (kind.readability == Readability::kUnreadable || !kind.library) out = Py_None;
  }
  for (int i = 0; i < attribute_count; ++i) {
    attribute_from_python(PyList_GET_ITEM(values.get(), i), workspace.attributes[i]);
  }
  return launch_kernel(launch, workspace, input_count, attribute_count, first_library,
                       out == Py_None ? nullptr : out, is_traced);
}

}  // namespace phi
