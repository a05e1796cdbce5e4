// A NumPy view of a DLPack capsule, in a fraction of the time of `np.from_dlpack`, which calls back
// into Python and knows no bfloat16.

#define PY_SSIZE_T_CLEAN
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <Python.h>
#include <numpy/arrayobject.h>

#include <cstdint>

namespace {

constexpr int32_t kHostDevices[] = {1, 3};  // plain and pinned memory

// DLTensor, with which an unversioned capsule starts.
struct Tensor {
  char* data;
  int32_t device_type, device_id, rank;
  uint8_t code, bits;
  uint16_t lanes;
  const int64_t* shape;
  const int64_t* strides;  // in elements; null means C order
  uint64_t byte_offset;
};

PyObject* view(PyObject*, PyObject* const* args, Py_ssize_t nargs) {
  if (nargs != 2 || !PyArray_DescrCheck(args[1])) {
    return PyErr_Format(PyExc_TypeError, "view takes a capsule and a NumPy dtype.");
  }
  const auto* tensor = static_cast<const Tensor*>(PyCapsule_GetPointer(args[0], "dltensor"));
  if (!tensor) return nullptr;
  auto* dtype = reinterpret_cast<PyArray_Descr*>(args[1]);
  const npy_intp size = PyDataType_ELSIZE(dtype);
  const bool is_on_host =
      tensor->device_type == kHostDevices[0] || tensor->device_type == kHostDevices[1];
  if (!is_on_host || tensor->rank > NPY_MAXDIMS || tensor->bits * tensor->lanes != 8 * size) {
    return PyErr_Format(PyExc_BufferError, "NumPy cannot view this tensor as %S.", dtype);
  }
  npy_intp shape[NPY_MAXDIMS], strides[NPY_MAXDIMS];
  for (int axis = 0; axis < tensor->rank; ++axis) {
    shape[axis] = tensor->shape[axis];
    // Unsigned, since an axis of size 1 may have any stride.
    if (tensor->strides) strides[axis] = static_cast<uint64_t>(tensor->strides[axis]) * size;
  }
  Py_INCREF(dtype);
  PyObject* array = PyArray_NewFromDescr(&PyArray_Type, dtype, tensor->rank, shape,
                                         tensor->strides ? strides : nullptr,
                                         tensor->data + tensor->byte_offset, 0, nullptr);
  // The capsule is not marked as used, so it releases the tensor when the view goes.
  if (array &&
      PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array), Py_NewRef(args[0])) < 0) {
    Py_CLEAR(array);
  }
  return array;
}

PyMethodDef methods[] = {
    {"view", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(view)), METH_FASTCALL,
     "A read-only view, as `dtype`, of an unversioned capsule of host memory."},
    {nullptr, nullptr, 0, nullptr}};

PyModuleDef module = {PyModuleDef_HEAD_INIT, "_views", nullptr, -1, methods};

}  // namespace

PyMODINIT_FUNC PyInit__views() {
  return PyArray_ImportNumPyAPI() < 0 ? nullptr : PyModule_Create(&module);
}
