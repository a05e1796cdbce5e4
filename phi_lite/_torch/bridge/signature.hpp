// The key under which a device keeps its plan for a call. Each op on a device computes one.
#pragma once

#include <c10/util/strides.h>
#include <torch/csrc/Generator.h>
#include <torch/csrc/autograd/python_variable.h>

#include <bit>

#include "python.hpp"

namespace phi::bridge {

inline py::tuple tuple_of(at::IntArrayRef values) {
  py::tuple items(values.size());
  for (size_t i = 0; i < values.size(); ++i) items[i] = values[i];
  return items;
}

// What decides a call's kernel and the dtypes of its results, or with `has_sizes` their shapes too.
class Signature {
 public:
  // An optimiser's factors change with every step, so a pointwise op's floats are left out.
  Signature(bool has_sizes, bool is_pointwise)
      : has_sizes_(has_sizes), has_floats_(!is_pointwise) {}

  void add(py::handle value) {
    if (THPVariable_Check(value.ptr())) return add_tensor(THPVariable_Unpack(value.ptr()));
    facts_.push_back(reinterpret_cast<intptr_t>(Py_TYPE(value.ptr())));
    if (PyList_Check(value.ptr()) || PyTuple_Check(value.ptr())) {
      facts_.push_back(py::len(value));
      for (py::handle item : value) add(item);
    } else if (PyFloat_Check(value.ptr())) {
      const double number = value.cast<double>();
      floats_.push_back(std::bit_cast<int64_t>(number));
    } else if (!THPGenerator_Check(value.ptr())) {
      others_.append(value);
    }
  }

  py::tuple key() {
    if (has_floats_) facts_.append(floats_);
    others_.append(py::bytes(reinterpret_cast<const char*>(facts_.data()), facts_.size_in_bytes()));
    return others_;
  }

  // Returns the shape and the strides that all tensors with axes share, if they are contiguous.
  py::object common_layout() const {
    if (!is_uniform_ || shape_.empty()) return py::none();
    return py::make_tuple(tuple_of(shape_), tuple_of(c10::contiguous_strides(shape_)));
  }

 private:
  void add_tensor(const at::Tensor& tensor) {
    facts_.append({int64_t(tensor.scalar_type()), tensor.dim(), tensor.numel() == 0,
                   int64_t(tensor.device().type()), tensor.device().index(),
                   tensor.is_conj() || tensor.is_neg()});
    has_floats_ |= at::isReducedFloatingType(tensor.scalar_type());  // They may need float32.
    if (has_sizes_) facts_.append(tensor.sizes().begin(), tensor.sizes().end());
    if (has_sizes_) facts_.append(tensor.strides().begin(), tensor.strides().end());
    if (tensor.dim() == 0) return;
    if (shape_.empty()) shape_ = tensor.sizes();
    is_uniform_ &= tensor.sizes() == shape_ && tensor.is_contiguous() && tensor.numel() > 0;
  }

  const bool has_sizes_;
  bool has_floats_;
  c10::SmallVector<int64_t, 64> facts_, floats_;
  py::list others_;
  at::IntArrayRef shape_;
  bool is_uniform_ = true;
};

inline PyObject* signature(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  TORCH_CHECK_TYPE(count == 3 && PyTuple_Check(arguments[0]), "signature takes a tuple, two bools");
  Signature signature(arguments[1] == Py_True, arguments[2] == Py_True);
  for (py::handle value : py::reinterpret_borrow<py::tuple>(arguments[0])) signature.add(value);
  return py::make_tuple(signature.key(), signature.common_layout()).release().ptr();
  END_HANDLE_TH_ERRORS
}

}  // namespace phi::bridge
