// Joins the kernels to NumPy arrays, the interpreter lock and Python's errors.
#pragma once

#include <nanobind/nanobind.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>
#include <unistd.h>

#include <new>

#include "core/buffer.hpp"
#include "core/call.hpp"

namespace phi {

namespace nb = nanobind;

inline PyArrayObject* as_array(nb::handle object) {
  require(PyArray_Check(object.ptr()), "an input is not a NumPy array.");
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

inline DType dtype_of(PyArray_Descr* descr) {
  const int size = PyDataType_ELSIZE(descr);
  const bool plain = size > 0 && size <= 16 && (size & (size - 1)) == 0;
  if (PyTypeNum_ISUSERDEF(descr->type_num) && size == 2) return {Kind::kBfloat, size};
  if (descr->kind == 'b') return {Kind::kBool, size};
  if (descr->kind == 'i') return {Kind::kSigned, size};
  if (descr->kind == 'u') return {Kind::kUnsigned, size};
  require(plain && (descr->kind == 'f' || descr->kind == 'c'), "an input has an unknown dtype.");
  return {descr->kind == 'f' ? Kind::kFloat : Kind::kComplex, size};
}

// Reads the array's own struct: the buffer protocol and DLPack cost more than a small kernel.
inline View view_of(nb::handle object) {
  PyArrayObject* array = as_array(object);
  View view(PyArray_BYTES(array), dtype_of(PyArray_DESCR(array)));
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    // NumPy lets an axis of one element have any stride.
    const int64_t size = PyArray_DIM(array, axis);
    view.add_axis(size, size > 1 ? PyArray_STRIDE(array, axis) : view.dtype.size);
  }
  return view;
}

// The bits of a NumPy scalar, as the dtype of `like`.
struct Scalar {
  Scalar(nb::handle value, nb::handle like) {
    PyArray_Descr* descr = PyArray_DESCR(as_array(like));
    dtype_of(descr);
    if (PyArray_Pack(descr, bits, value.ptr()) < 0) throw nb::python_error();
  }

  alignas(16) char bits[16];
};

class NumpyCall final : public Call {
 public:
  // Results of Output::kLikeInput get the dtype of `like`.
  NumpyCall(const Isa& isa, int threads, nb::handle like)
      : Call(isa, threads),
        like_(nb::borrow(reinterpret_cast<PyObject*>(PyArray_DESCR(as_array(like))))) {}
  ~NumpyCall() { hold_lock(); }

  char* allocate(int slot, const Dims& shape, Output type) override {
    hold_lock();
    results_[slot].reset();
    auto* descr = reinterpret_cast<PyArray_Descr*>(like_.ptr());
    const double element_size = type == Output::kInt64 ? 8 : PyDataType_ELSIZE(descr);
    double bytes = element_size;
    for (int64_t size : shape) bytes *= size;
    require_within_memory(bytes);

    // The new array takes over a reference to its dtype.
    if (type == Output::kInt64) {
      descr = PyArray_DescrFromType(NPY_INT64);
    } else {
      like_.inc_ref();
    }
    npy_intp sizes[kMaxRank];
    std::copy(shape.begin(), shape.end(), sizes);
    results_[slot] = nb::steal(PyArray_NewFromDescr(&PyArray_Type, descr, shape.rank(), sizes,
                                                    nullptr, nullptr, 0, nullptr));
    if (results_[slot].is_valid()) return PyArray_BYTES(as_array(results_[slot]));
    PyErr_Clear();  // NumPy also refuses an empty array whose other axes overflow.
    bytes = element_size;
    for (int64_t size : shape) bytes *= std::max<int64_t>(size, 1);
    throw OutOfMemory{bytes};
  }

  void expect_long_work() override {
    if (!released_) released_ = PyEval_SaveThread();
  }

  // None for a result that the op did not make.
  nb::object result(int slot) {
    hold_lock();
    return results_[slot].is_valid() ? std::move(results_[slot]) : nb::none();
  }

 private:
  // At exit, Python before 3.14 ends a daemon thread that asks for the lock by unwinding it, which
  // would abort the process here. Like 3.14, park the thread instead.
  struct ParkIfUnwound {
    bool returned = false;
    ~ParkIfUnwound() {
      while (!returned) pause();
    }
  };

  __attribute__((noinline)) static void restore(PyThreadState* state) {
    ParkIfUnwound guard;
    PyEval_RestoreThread(state);
    guard.returned = true;
  }

  void hold_lock() {
    if (released_) restore(std::exchange(released_, nullptr));
  }

  nb::object like_;
  nb::object results_[2];
  PyThreadState* released_ = nullptr;
};

// Sets the phi_lite error that matches the exception in flight, and throws nb::python_error.
[[noreturn]] inline void raise_for(const char* op) {
  const nb::module_ phi = nb::module_::import_("phi_lite");
  const auto make = [&](const char* type, const std::string& message) {
    const std::string text = op + (": " + message);
    return phi.attr(type)(nb::steal(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace")));
  };
  nb::object error;
  try {
    throw;
  } catch (const InvalidArgument& cause) {
    error = make("InvalidArgumentError", cause.message);
  } catch (const Unavailable& cause) {
    error = make("BackendUnavailableError", cause.message);
  } catch (const OutOfMemory& cause) {
    const nb::str bytes(nb::steal(PyLong_FromDouble(std::min(cause.bytes, 1e300))));
    error = make("OutOfMemoryError", "cpu cannot allocate " + std::string(bytes.c_str()) +
                                         " bytes. Free some arrays, or work on smaller pieces.");
  } catch (const std::bad_alloc&) {
    error = make("OutOfMemoryError", "cpu cannot allocate even a few bytes. Free some arrays.");
  } catch (const OutOfRange& cause) {
    nb::list position;
    for (int64_t coordinate : cause.position) position.append(coordinate);
    error =
        phi.attr("OutOfRangeError").attr("at")(op, position, cause.value, cause.axis, cause.size);
  }
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

}  // namespace phi
