// The extension `phi_lite_cuda._native`. extension.py describes its functions.
#define PHI_IMPORTS_NUMPY
#include "copy.hpp"
#include "cupy.hpp"
#include "graph.hpp"
#include "layout.hpp"
#include "ops/ops.hpp"
#include "phi/numpy.hpp"

namespace phi::cuda {
namespace {

const Op* const kOps[] = {
    &kBooleanMask, &kBooleanScatter, &kCompress,      &kCountNonzero,   &kGatherDot,
    &kGatherNd,    &kGatherReduce,   &kMaskedScatter, &kMaskedSelect,   &kMaskedSelectStatic,
    &kNonzero,     &kScatterNd,      &kSegmentReduce, &kSegmentSoftmax, &kTake,
    &kUnique,      &kWhere,          &kWhereGrad,     &kWhereIndex,     &kWhereIndexStatic};
constexpr const char* kGuardName = "phi_lite_cuda.DeviceGuard";

// Runs `body(call)` as a kernel on CuPy arrays would run, and returns None or null.
template <class Body>
PyObject* run(const char* name, PyObject* ctx, bool is_traced, Body body) {
  const Ref op(PyUnicode_FromString(name));
  if (!op) return nullptr;
  KernelCall call{};
  call.library = &cupy_library();
  call.is_traced = is_traced;
  call.op = op.get();
  call.ctx = ctx;
  try {
    body(call);
  } catch (...) {
    raise_python_error(op.get(), ctx);
    return nullptr;
  }
  Py_RETURN_NONE;
}

Programs no_programs() { return {}; }

PyObject* copy(PyObject*, PyObject* arguments) {
  PyObject *ctx, *from, *to;
  int is_bytewise, is_traced;
  if (!PyArg_ParseTuple(arguments, "OOOpp", &ctx, &from, &to, &is_bytewise, &is_traced))
    return nullptr;
  return run("copy", ctx, is_traced, [&](KernelCall& call) {
    Operand source, target;
    const bool is_native = read_any_array(from, source);
    require(read_any_array(to, target) && target.view.merged().is_flat(),
            "the target must be in C order.");
    char* out = const_cast<char*>(target.view.data);
    call.device = target.device;
    require(source.view.shape == target.view.shape &&
                (!is_bytewise || source.view.dtype == target.view.dtype),
            "the source does not match the target.");
    Launcher gpu(call, no_programs);
    if (is_bytewise) return copy_bytewise(gpu, source.view, !is_native, out);
    copy_into(gpu, source.view, target.view.dtype, out);
  });
}

PyObject* assign(PyObject*, PyObject* arguments) {
  PyObject *ctx, *from, *to;
  int is_bytewise, is_traced;
  if (!PyArg_ParseTuple(arguments, "OOOpp", &ctx, &from, &to, &is_bytewise, &is_traced))
    return nullptr;
  return run("copy", ctx, is_traced, [&](KernelCall& call) {
    Operand source, target;
    const bool swaps = read_any_array(from, source) != read_any_array(to, target);
    View values = source.view, out = target.view;
    require(
        values.shape == out.shape && values.dtype == out.dtype && source.device == target.device,
        "the source does not match the target.");
    call.device = target.device;
    Launcher gpu(call, no_programs);
    if (is_bytewise) values = as_bytes(values, swaps), out = as_bytes(out, false);
    if (may_overlap(values, out)) values = contiguous_copy(gpu, values);
    is_bytewise ? copy_in_order(gpu, values, out) : copy_to_view(gpu, values, out);
  });
}

PyObject* write_bytes(PyObject*, PyObject* arguments) {
  PyObject* ctx;
  const char* bytes;
  Py_ssize_t size;
  unsigned long long address;
  int device, is_traced;
  if (!PyArg_ParseTuple(arguments, "Oy#iKp", &ctx, &bytes, &size, &device, &address, &is_traced))
    return nullptr;
  return run("copy_from_host", ctx, is_traced, [&](KernelCall& call) {
    call.device = device;
    Launcher(call, no_programs).write_bytes(reinterpret_cast<void*>(address), bytes, size);
  });
}

PyObject* keep(PyObject*, PyObject* arguments) {
  PyObject *ctx, *object;
  int device;
  unsigned long long stream;
  if (!PyArg_ParseTuple(arguments, "OiKO", &ctx, &device, &stream, &object)) return nullptr;
  return run("copy_from_host", ctx, false, [&](KernelCall&) {
    keep_with_graph(device, reinterpret_cast<void*>(stream), object);
  });
}

PyObject* enter_device(PyObject*, PyObject* arguments) {
  PyObject* ctx;
  int device;
  if (!PyArg_ParseTuple(arguments, "Oi", &ctx, &device)) return nullptr;
  DeviceGuard* guard = nullptr;
  if (!Ref(run("cuda", ctx, false, [&](KernelCall&) { guard = new DeviceGuard(device); })))
    return nullptr;
  PyObject* capsule = PyCapsule_New(guard, kGuardName, nullptr);
  if (!capsule) delete guard;
  return capsule;
}

PyObject* leave_device(PyObject*, PyObject* capsule) {
  void* guard = PyCapsule_GetPointer(capsule, kGuardName);
  // The new name makes a second call an error, and not a double free.
  if (!guard || PyCapsule_SetName(capsule, "used") != 0) return nullptr;
  delete static_cast<DeviceGuard*>(guard);
  Py_RETURN_NONE;
}

PyObject* programs(PyObject*, PyObject* arguments) {
  PyObject *ctx, *dtype;
  const char* name;
  if (!PyArg_ParseTuple(arguments, "OsO", &ctx, &name, &dtype)) return nullptr;
  Ref list;
  const Ref done(run("warm_up", ctx, false, [&](KernelCall&) {
    Programs all{bytes_program()};
    for (const Op* op : kOps) {
      if (std::string_view(op->name) == name) all = joined(all, op->programs(from_numpy(dtype)));
    }
    list = to_python(all);
  }));
  return done ? list.release() : nullptr;
}

PyObject* generation(PyObject*, PyObject* arguments) {
  PyObject* ctx;
  int device, found = 0;
  if (!PyArg_ParseTuple(arguments, "Oi", &ctx, &device)) return nullptr;
  const Ref done(run("warm_up", ctx, false,
                     [&](KernelCall&) { found = DeviceGuard(device).state().generation; }));
  return done ? PyLong_FromLong(found) : nullptr;
}

PyObject* set_thresholds(PyObject*, PyObject* arguments) {
  const Thresholds usual;
  long long narrow = usual.narrow, large_mask = usual.large_mask,
            unscanned = usual.unscanned_chunks;
  long long columns = usual.fixed_point_columns;
  if (!PyArg_ParseTuple(arguments, "|LLLL", &narrow, &large_mask, &unscanned, &columns))
    return nullptr;
  thresholds = {std::min<int64_t>(narrow, usual.narrow), large_mask,
                std::min<int64_t>(unscanned, usual.unscanned_chunks),
                std::min<int64_t>(columns, usual.fixed_point_columns)};
  Py_RETURN_NONE;
}

PyMethodDef methods[] = {
    {"copy", copy, METH_VARARGS, nullptr},
    {"assign", assign, METH_VARARGS, nullptr},
    {"write_bytes", write_bytes, METH_VARARGS, nullptr},
    {"keep_with_graph", keep, METH_VARARGS, nullptr},
    {"enter_device", enter_device, METH_VARARGS, nullptr},
    {"leave_device", leave_device, METH_O, nullptr},
    {"programs", programs, METH_VARARGS, nullptr},
    {"generation", generation, METH_VARARGS, nullptr},
    {"set_thresholds", set_thresholds, METH_VARARGS, nullptr},
    {nullptr, nullptr, 0, nullptr},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "phi_lite_cuda._native", nullptr, -1, methods};

Ref make_module() {
  const Ref module = checked(PyModule_Create(&definition)), kernels = checked(PyDict_New());
  for (const Op* op : kOps) {
    if (PyDict_SetItemString(kernels.get(), op->name, checked(op->capsule()).get()) != 0)
      throw PythonError{};
  }
  if (PyModule_AddObjectRef(module.get(), "KERNELS", kernels.get()) != 0 ||
      PyModule_AddObjectRef(module.get(), "LIBRARY", checked(cupy_library().capsule()).get()) !=
          0) {
    throw PythonError{};
  }
  return module;
}

}  // namespace
}  // namespace phi::cuda

PyMODINIT_FUNC PyInit__native() {
  if (PyArray_ImportNumPyAPI() < 0) return nullptr;
  try {
    return phi::cuda::make_module().release();
  } catch (const phi::PythonError&) {
    return nullptr;
  }
}
