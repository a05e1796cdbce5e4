// The interface between the dispatcher and a native kernel. This interface is private: both sides
// are built together, into one wheel.
#pragma once

#include <exception>
#include <new>
#include <string>
#include <vector>

#include "phi/attribute.hpp"
#include "phi/library.hpp"

namespace phi {

// Stands in for the Library where the caller is C++ code that has no Python arrays, and no GIL.
class NativeCaller {
 public:
  // These two return null if there is no room. A result replaces any earlier one in its slot.
  virtual char* allocate_result(int slot, const Dims& shape, DType dtype) noexcept = 0;
  virtual char* allocate_workspace(int64_t bytes) noexcept = 0;
  virtual void* stream() noexcept = 0;
  virtual Threads threads() noexcept = 0;
  // A kernel needs the GIL to be compiled, traced or to raise. Some threads may not wait for it.
  virtual bool take_gil() noexcept = 0;
  virtual void release_gil() noexcept = 0;

 protected:
  ~NativeCaller() = default;
};

// One call of a native kernel. Only the caller's thread may use it.
class KernelCall {
 public:
  static constexpr int kMaxResults = 4;

  // Checked, of the dtypes that the op's check asked for, and aligned to their elements.
  const Operand* inputs;
  int input_count;
  // Normalised, and in the order of the op's schema.
  const Attribute* attributes;
  int attribute_count;
  // One of these two supplies the stream and all memory. With `caller`, results go in slots.
  Library* library = nullptr;
  NativeCaller* caller = nullptr;
  // kHost, or the index of the device that holds every input but the numbers.
  int device;
  // The `threads` option, or 0 for the default.
  int threads;
  // Whether a trace is open. A kernel then records its events with `ctx.record`.
  bool is_traced;
  // Borrowed: the op's name, and the `phi_lite.Context` that a Python kernel would get.
  PyObject* op;
  PyObject* ctx;
  // In the order of the op's outputs. One that stays null is returned as None.
  Ref results[kMaxResults];

  // PyTorch's rules for the index of `take` and `scatter_nd`, which no public mode gives: whether a
  // negative value counts from the end, and whether a bad one fails an assert on a GPU.
  bool wraps_index = true;
  bool asserts_index = false;
  // Whether a sum on the CPU adds one term after another, as PyTorch's does, however many there
  // are.
  bool adds_in_order = false;

  // The caller's `out=`, or null. It is writable, lies on the call's device and does not overlap
  // itself, but may have any shape, dtype and strides, and may overlap any input.
  //
  // A kernel is free to ignore it: its result is then checked against `out` and copied in. A kernel
  // that does write to it sets `wrote_out`, makes no result, gives the values that it would have
  // given had it read all inputs first, and throws any error before its first write.
  const View* out = nullptr;
  bool wrote_out = false;

  // Whether there is an `out` that can hold such a result.
  bool out_fits(const Dims& shape, DType dtype) const {
    return out && out->dtype == dtype && out->shape == shape;
  }

  // Whether `out` may share memory with an input other than those whose bits are set in `ignored`.
  bool out_overlaps_inputs(uint64_t ignored = 0) const {
    for (int i = 0; i < input_count; ++i) {
      if (!(i < 64 && ignored >> i & 1) && may_overlap(*out, input(i))) return true;
    }
    return false;
  }

  const View& input(int position) const { return inputs[position].view; }

  // Returns a new C-order array of the caller's library, and stores its address in `data`.
  Ref new_array(const Dims& shape, DType dtype, char** data) {
    hold_gil();
    const double span = addressable_bytes(shape, dtype);
    Ref array(library->allocate(shape, dtype, device, data));
    if (array) return array;
    if (!PyErr_ExceptionMatches(PyExc_MemoryError)) throw PythonError{};
    PyErr_Clear();
    throw OutOfMemory{span};
  }

  // Makes result number `slot`, replacing any earlier one, and returns its address.
  char* allocate(int slot, const Dims& shape, DType dtype) {
    if (caller) {
      const double span = addressable_bytes(shape, dtype);
      if (char* data = caller->allocate_result(slot, shape, dtype)) return data;
      throw OutOfMemory{span};
    }
    hold_gil();
    results[slot] = {};
    char* data;
    results[slot] = new_array(shape, dtype, &data);
    return data;
  }

  // For an op whose number of results varies: makes the only result a tuple of `items`.
  void return_tuple(std::vector<Ref> items) {
    hold_gil();
    results[0] = checked(PyTuple_New(items.size()));
    for (size_t i = 0; i < items.size(); ++i)
      PyTuple_SET_ITEM(results[0].get(), i, items[i].release());
  }

  // Replaces the only result, a block of `count` rows, by a tuple of views of its rows.
  void return_rows(int count) {
    if (caller) return;
    hold_gil();
    results[0] = checked(library->rows_of(results[0].get(), count));
  }

  // The first call may take the GIL.
  Threads library_threads() {
    if (library_threads_.limit < 0) {
      if (!caller) hold_gil();
      library_threads_ = caller ? caller->threads() : library->threads();
      if (library_threads_.limit < 0) throw PythonError{};
    }
    return library_threads_;
  }

  // Lets other Python threads run until `hold_gil`, an allocation or the end of the kernel.
  void release_gil() {
    if (caller) return caller->release_gil();
    if (!released_) released_ = PyEval_SaveThread();
  }

  bool try_hold_gil() {
    if (released_) park_if_ended([&] { PyEval_RestoreThread(std::exchange(released_, nullptr)); });
    return !caller || caller->take_gil();
  }

  void hold_gil() {
    if (!try_hold_gil()) throw Unavailable{"this thread cannot wait for the GIL."};
  }

 private:
  // Array libraries also refuse an empty array whose other axes overflow, and CuPy does not notice
  // when a size in bytes overflows.
  static double addressable_bytes(const Dims& shape, DType dtype) {
    double span = dtype.size;
    for (int64_t size : shape) span *= std::max<int64_t>(size, 1);
    if (span >= (shape.product() ? 0x1p56 : 0x1p63)) throw OutOfMemory{span};
    return span;
  }

  PyThreadState* released_ = nullptr;
  Threads library_threads_{-1};
};

// Sets the phi_lite error that matches the C++ exception in flight. Its message starts with `op`.
inline void raise_python_error(PyObject* op, PyObject* ctx) {
  const auto error_class = [](const char* name) {
    return checked(PyObject_GetAttrString(checked(PyImport_ImportModule("phi_lite")).get(), name));
  };
  const auto with_op_name = [&](const std::string& message) {
    const Ref text = checked(PyUnicode_DecodeUTF8(message.data(), message.size(), "replace"));
    return checked(PyUnicode_FromFormat("%U: %U", op, text.get()));
  };
  // Python code must run through `call_python`, in case the interpreter ends this thread there.
  const auto call = [](const Ref& function, std::initializer_list<PyObject*> values) {
    return checked(call_python(function.get(), values).release());
  };
  const auto integer = [](int64_t value) { return checked(PyLong_FromLongLong(value)); };
  const auto make = [&](const char* name, const Ref& message) {
    return call(error_class(name), {message.get()});
  };
  const auto out_of_memory = [&](const Ref& amount) {
    const Ref place = call(Ref::borrow(reinterpret_cast<PyObject*>(&PyUnicode_Type)),
                           {checked(PyObject_GetAttrString(ctx, "place")).get()});
    return make("OutOfMemoryError",
                checked(PyUnicode_FromFormat("%U: %S cannot allocate %S bytes. Free some arrays, "
                                             "or work on smaller pieces.",
                                             op, place.get(), amount.get())));
  };
  try {
    Ref error;
    try {
      throw;
    } catch (const InvalidArgument& cause) {
      error = make("InvalidArgumentError", with_op_name(cause.message));
    } catch (const Unavailable& cause) {
      error = make("BackendUnavailableError", with_op_name(cause.message));
    } catch (const DeviceFailure& cause) {
      error = call(error_class("DeviceError"),
                   {with_op_name(cause.message).get(), integer(cause.code).get()});
    } catch (const OutOfMemory& cause) {
      error = out_of_memory(checked(PyLong_FromDouble(std::min(cause.bytes, 1e300))));
    } catch (const std::bad_alloc&) {
      error = out_of_memory(checked(PyUnicode_FromString("even a few")));
    } catch (const OutOfRange& cause) {
      Dims position;
      for (int64_t coordinate : cause.position) position.push(coordinate);
      error = call(checked(PyObject_GetAttrString(error_class("OutOfRangeError").get(), "at")),
                   {op, checked(tuple_of(position).release()).get(), integer(cause.value).get(),
                    integer(cause.axis).get(), integer(cause.size).get()});
    } catch (const std::exception& cause) {  // It would otherwise end the process.
      error = make("PhiError", with_op_name(std::string(cause.what()) + ". Please report this."));
    }
    PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(error.get())), error.get());
  } catch (const PythonError&) {
    // Keep the exception that Python has set.
  }
}

// Returns false with a Python exception set. Either way it returns with the GIL held, unless there
// is a NativeCaller: then only a failure takes the GIL, and sets no exception if it may not.
using KernelFunction = bool (*)(KernelCall&);
constexpr const char* kKernelCapsuleName = "phi_lite.KernelFunction";

// Returns a capsule of `Body` as a KernelFunction, for `NativeKernel`. It catches
// what `Body` throws, so that no C++ exception crosses from one shared library to another.
template <void (*Body)(KernelCall&)>
PyObject* kernel_capsule() {
  const KernelFunction function = [](KernelCall& call) {
    try {
      Body(call);
      if (!call.caller) call.hold_gil();
      return true;
    } catch (...) {
      if (call.try_hold_gil()) raise_python_error(call.op, call.ctx);
      return false;
    }
  };
  return PyCapsule_New(reinterpret_cast<void*>(function), kKernelCapsuleName, nullptr);
}

}  // namespace phi
