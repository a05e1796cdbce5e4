// Converts normalised attributes between their Python and their native form.
#pragma once

#include "phi/attribute.hpp"
#include "phi/numpy.hpp"

namespace phi {

inline Ref attribute_to_python(const Attribute& attribute) {
  using Type = Attribute::Type;
  switch (attribute.type) {
    case Type::kInteger:
      return checked(PyLong_FromLongLong(attribute.integer));
    case Type::kFlag:
      return checked(PyBool_FromLong(attribute.integer));
    case Type::kText:
      return checked(PyUnicode_FromStringAndSize(attribute.text.data(), attribute.text.size()));
    case Type::kIntegers:
      return checked(tuple_of(attribute.integers).release());
    case Type::kFlags: {
      Ref flags = checked(PyTuple_New(attribute.integers.rank()));
      for (int i = 0; i < attribute.integers.rank(); ++i) {
        PyTuple_SET_ITEM(flags.get(), i, PyBool_FromLong(attribute.integers[i]));
      }
      return flags;
    }
    case Type::kPerInput: {
      Ref values = checked(PyTuple_New(attribute.per_input.size()));
      for (size_t i = 0; i < attribute.per_input.size(); ++i) {
        PyTuple_SET_ITEM(values.get(), i,
                         checked(PyLong_FromLongLong(attribute.per_input[i])).release());
      }
      return values;
    }
    case Type::kNone:
      return Ref::borrow(Py_None);
    case Type::kElement:
      break;
  }
  PyArray_Descr* descr = numpy_dtype(attribute.dtype);
  const Ref owned = checked(reinterpret_cast<PyObject*>(descr));
  // The scalar is made from an array, because a dtype from outside NumPy may need one to make its
  // scalars.
  Ref array = checked(PyArray_NewFromDescr(&PyArray_Type, (Py_INCREF(descr), descr), 0, nullptr,
                                           nullptr, nullptr, 0, nullptr));
  auto* elements = reinterpret_cast<PyArrayObject*>(array.get());
  std::memcpy(PyArray_DATA(elements), attribute.bits, attribute.dtype.size);
  return checked(PyArray_ToScalar(PyArray_DATA(elements), elements));
}

// Accepts NumPy's integers too, since a check may pass on the sizes that a backend gave it.
inline int64_t integer_from_python(PyObject* value) {
  require(PyLong_Check(value) || PyArray_IsScalar(value, Integer),
          "an attribute must be an integer.");
  const int64_t number = PyLong_AsLongLong(value);
  if (number == -1 && PyErr_Occurred()) throw PythonError{};
  return number;
}

// The attribute borrows a string's text from `value`.
inline void attribute_from_python(PyObject* value, Attribute& attribute) {
  using Type = Attribute::Type;
  if (value == Py_None) {
    attribute.type = Type::kNone;
  } else if (PyLong_Check(value)) {
    attribute.type = PyBool_Check(value) ? Type::kFlag : Type::kInteger;
    attribute.integer = integer_from_python(value);
  } else if (PyUnicode_Check(value)) {
    Py_ssize_t size;
    const char* text = PyUnicode_AsUTF8AndSize(value, &size);
    if (!text) throw PythonError{};
    attribute.type = Type::kText;
    attribute.text = {text, static_cast<size_t>(size)};
  } else if (PyTuple_Check(value)) {
    const Py_ssize_t count = PyTuple_GET_SIZE(value);
    const bool has_flags = count > 0 && PyBool_Check(PyTuple_GET_ITEM(value, 0));
    attribute.type = count > kMaxRank ? Type::kPerInput
                     : has_flags      ? Type::kFlags
                                      : Type::kIntegers;
    attribute.integers.clear();
    attribute.per_input.clear();
    for (Py_ssize_t i = 0; i < count; ++i) {
      attribute.per_input.push_back(integer_from_python(PyTuple_GET_ITEM(value, i)));
      if (count <= kMaxRank) attribute.integers.push(attribute.per_input.back());
    }
  } else {
    attribute.type = Type::kElement;
    require(read_scalar_dtype(value, attribute.dtype) &&
                read_scalar_bits(value, attribute.dtype, attribute.bits),
            "an attribute has a type that no native kernel takes.");
  }
}

}  // namespace phi
