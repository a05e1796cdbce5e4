// The module phi_lite._ops._checks: the native check of each op. These mirror the Python modules
// in `_ops`, and each returns false where those would raise.
#define PHI_IMPORTS_NUMPY
#include "phi/check.hpp"
#include "phi/number.hpp"

namespace phi {
namespace {

bool read_integer(PyObject* value, int64_t& number) {
  if (PyLong_CheckExact(value)) {
    int overflow;
    number = PyLong_AsLongLongAndOverflow(value, &overflow);
    return !overflow;
  }
  DType dtype;
  return read_scalar_dtype(value, dtype) &&
         (dtype.kind == Kind::kSigned || dtype.kind == Kind::kUnsigned) &&
         number_as(value, kInt64, reinterpret_cast<char*>(&number));
}

// Makes an axis non-negative.
bool wrap_axis(int64_t& axis, int rank) {
  if (axis < 0) axis += rank;
  return axis >= 0 && axis < rank;
}

// Each of these reads the attribute at `slot`, and stores its normalised value.

bool integer(CheckCall& call, int slot) {
  call.attributes[slot].type = Attribute::Type::kInteger;
  return read_integer(call.given[slot], call.attributes[slot].integer);
}

bool static_size(CheckCall& call, int slot) {
  return integer(call, slot) && call.attributes[slot].integer >= 0;
}

bool flag(CheckCall& call, int slot) {
  call.attributes[slot].type = Attribute::Type::kFlag;
  call.attributes[slot].integer = call.given[slot] == Py_True;
  return PyBool_Check(call.given[slot]);
}

bool choice(CheckCall& call, int slot, std::initializer_list<std::string_view> choices) {
  PyObject* value = call.given[slot];
  if (!PyUnicode_CheckExact(value) || !PyUnicode_IS_COMPACT_ASCII(value)) return false;
  Attribute& attribute = call.attributes[slot];
  attribute.type = Attribute::Type::kText;
  attribute.text = {static_cast<const char*>(PyUnicode_DATA(value)),
                    static_cast<size_t>(PyUnicode_GET_LENGTH(value))};
  return std::find(choices.begin(), choices.end(), attribute.text) != choices.end();
}

bool mode(CheckCall& call, int slot) { return choice(call, slot, {"raise", "clip", "fill"}); }

bool element(CheckCall& call, int slot, DType dtype) {
  Attribute& attribute = call.attributes[slot];
  attribute.type = Attribute::Type::kElement;
  attribute.dtype = dtype;
  return number_as(call.given[slot], dtype, attribute.bits);
}

// Starts an attribute that is a tuple.
Dims& tuple(CheckCall& call, int slot, Attribute::Type type = Attribute::Type::kIntegers) {
  call.attributes[slot].type = type;
  call.attributes[slot].integers.clear();
  return call.attributes[slot].integers;
}

// Returns whether a reduction is defined for a dtype.
bool is_reducible(std::string_view reduce, DType dtype) {
  if (reduce == "add") return dtype.kind != Kind::kBool;
  if (reduce == "mean") return dtype.kind == Kind::kFloat || dtype.kind == Kind::kBfloat;
  return reduce == "set" || dtype.kind != Kind::kComplex;
}

// Reads the `reduce` of an op that takes ids.
bool reduction(CheckCall& call, int slot) {
  if (!choice(call, slot, {"add", "mean", "min", "max", "sum"})) return false;
  std::string_view& reduce = call.attributes[slot].text;
  if (reduce == "sum") reduce = "add";
  return is_reducible(reduce, call.dtype(0));
}

// Returns whether 64 bits can count the elements of every axis that is not empty.
bool is_countable(const Dims& shape) {
  int64_t total = 1;
  for (int64_t size : shape) {
    if (size && __builtin_mul_overflow(total, size, &total)) return false;
  }
  return true;
}

// Appends axes `first` to `last` of `from`, unless that makes too many.
bool append(Dims& shape, const Dims& from, int first, int last) {
  if (shape.rank() + last - first > kMaxRank) return false;
  shape.append(from, first, last);
  return true;
}

// Returns whether the first `count` inputs broadcast to one shape.
bool inputs_broadcast(const CheckCall& call, int count) {
  Dims reversed;
  for (int input = 0; input < count; ++input) {
    const Dims& shape = call.shape(input);
    for (int i = 0; i < shape.rank(); ++i) {
      const int64_t size = shape[shape.rank() - 1 - i];
      if (i == reversed.rank()) reversed.push(1);
      if (reversed[i] == 1) reversed[i] = size;
      if (size != 1 && size != reversed[i]) return false;
    }
  }
  return is_countable(reversed);
}

// The ops of edges.py.

// Checks two indices with an element for each edge.
bool are_edges(const Dims& first, const Dims& second) {
  return first.rank() == 1 && first == second;
}

// Returns whether an array like `x` can exist with `size` rows.
bool is_countable_with_rows(Dims x, int64_t size) {
  if (x.rank() == 0) return false;
  x[0] = size;
  return is_countable(x);
}

bool gather_reduce(CheckCall& call) {
  enum { kSize, kReduce, kMode };
  const Dims& x = call.shape(0);
  if (!static_size(call, kSize) || !reduction(call, kReduce) || !mode(call, kMode) ||
      !are_edges(call.shape(1), call.shape(2)) ||
      !is_countable_with_rows(x, call.attributes[kSize].integer)) {
    return false;
  }
  if (call.input_count == 3) return true;
  const Dims& weight = call.shape(3);  // `None` reads as 0-d, so Python takes it out.
  return weight.rank() > 0 && weight.rank() <= x.rank() && weight[0] == call.shape(1)[0] &&
         std::equal(weight.begin() + 1, weight.end(), x.begin() + 1);
}

bool gather_dot(CheckCall& call) {
  const Dims &a = call.shape(0), &b = call.shape(2);
  return mode(call, 0) && are_edges(call.shape(1), call.shape(3)) && a.rank() > 1 &&
         a.rank() == b.rank() && std::equal(a.begin() + 1, a.end(), b.begin() + 1) &&
         is_countable_with_rows(a, call.shape(1)[0]);
}

bool segment_softmax(CheckCall& call) {
  enum { kSize, kMode };
  return static_size(call, kSize) && mode(call, kMode) &&
         is_countable_with_rows(call.shape(0), call.attributes[kSize].integer) &&
         call.rank(1) == 1 && call.shape(1)[0] == call.shape(0)[0];
}

// The ops of gather.py.

enum { kX, kIndex, kUpdates };

// Checks `index` against `x`, and gives the shape that it selects.
bool selects(CheckCall& call, int batch_dims_slot, int mode_slot, Dims& selected) {
  if (!integer(call, batch_dims_slot) || !mode(call, mode_slot)) {
    return false;
  }
  const Dims &x = call.shape(kX), &index = call.shape(kIndex);
  const int64_t batch_dims = call.attributes[batch_dims_slot].integer;
  return batch_dims >= 0 && batch_dims < index.rank() && index.back() <= x.rank() - batch_dims &&
         std::equal(x.begin(), x.begin() + batch_dims, index.begin()) &&
         append(selected, index, 0, index.rank() - 1) &&
         append(selected, x, static_cast<int>(batch_dims + index.back()), x.rank()) &&
         is_countable(selected);
}

bool gather_nd(CheckCall& call) {
  enum { kBatchDims, kMode, kFillValue };
  Dims selected;
  return selects(call, kBatchDims, kMode, selected) && element(call, kFillValue, call.dtype(kX));
}

bool scatter_nd(CheckCall& call) {
  enum { kReduce, kBatchDims, kMode };
  Dims selected;
  return choice(call, kReduce, {"set", "add", "min", "max"}) &&
         is_reducible(call.attributes[kReduce].text, call.dtype(kX)) &&
         selects(call, kBatchDims, kMode, selected) &&
         broadcasts_to(call.shape(kUpdates), selected);
}

// The ops of mask.py.

bool masked_select(CheckCall& call) { return inputs_broadcast(call, 2); }

bool masked_select_static(CheckCall& call) {
  enum { kSize, kFillValue };
  return inputs_broadcast(call, 2) && static_size(call, kSize) &&
         element(call, kFillValue, call.dtype(0));
}

bool masked_scatter(CheckCall& call) { return inputs_broadcast(call, 2) && flag(call, 0); }

// The ops of nonzero.py.

bool where_index_static(CheckCall& call) {
  enum { kSize, kFillValue };
  Dims& padding = tuple(call, kFillValue) = call.shape(0);
  if (call.given[kFillValue] != Py_None) {
    int64_t value;
    if (!number_as(call.given[kFillValue], kInt64, reinterpret_cast<char*>(&value))) return false;
    for (int axis = 0; axis < padding.rank(); ++axis) padding[axis] = value;
  }
  return call.rank(0) > 0 && static_size(call, kSize);
}

bool nonzero(CheckCall& call) { return call.rank(0) > 0; }

bool count_nonzero(CheckCall& call) {
  PyObject* given = call.given[0];
  uint64_t reduced = given == Py_None ? ~0ull : 0;
  const bool is_tuple = PyTuple_CheckExact(given);
  const Py_ssize_t count = is_tuple ? PyTuple_GET_SIZE(given) : given != Py_None;
  for (Py_ssize_t i = 0; i < count; ++i) {
    int64_t axis;
    if (!read_integer(is_tuple ? PyTuple_GET_ITEM(given, i) : given, axis) ||
        !wrap_axis(axis, call.rank(0)) || reduced >> axis & 1) {
      return false;
    }
    reduced |= 1ull << axis;
  }
  Dims& axes = tuple(call, 0);
  for (int axis = 0; axis < call.rank(0); ++axis) {
    if (reduced >> axis & 1) axes.push(axis);
  }
  return true;
}

// The ops of rows.py.

// Makes `axis` non-negative, and checks that `mask` matches `x` from there on. Python takes a 0-d
// mask, which adds an axis that could be one too many.
bool covers(const Dims& mask, const Dims& x, int64_t& axis) {
  return mask.rank() > 0 && wrap_axis(axis, x.rank()) && matches_from(x, axis, mask) &&
         is_countable(x);
}

bool boolean_mask(CheckCall& call) {
  return integer(call, 0) && covers(call.shape(1), call.shape(0), call.attributes[0].integer);
}

bool compress(CheckCall& call) {
  const int count = call.input_count - 1;
  PyObject* given = call.given[0];
  const bool is_tuple = PyTuple_CheckExact(given);
  if (is_tuple && PyTuple_GET_SIZE(given) != count) return false;
  Attribute& axes = call.attributes[0];
  axes.type = Attribute::Type::kPerInput;
  axes.per_input.resize(count);
  for (int i = 0; i < count; ++i) {
    if (!read_integer(is_tuple ? PyTuple_GET_ITEM(given, i) : given, axes.per_input[i]) ||
        !covers(call.shape(0), call.shape(1 + i), axes.per_input[i])) {
      return false;
    }
  }
  return true;
}

bool boolean_scatter(CheckCall& call) {
  const Dims &x = call.shape(0), &mask = call.shape(1), &source = call.shape(2);
  int64_t& axis = call.attributes[0].integer;
  if (!integer(call, 0) || !covers(mask, x, axis)) return false;
  // The kernel compares the number of rows in `source` with the count.
  const int last = static_cast<int>(axis) + mask.rank(), from_end = x.rank() - last + 1;
  Dims selected;
  selected.append(x, 0, static_cast<int>(axis));
  selected.push(from_end <= source.rank() ? source[source.rank() - from_end] : 1);
  selected.append(x, last, x.rank());
  return broadcasts_to(source, selected);
}

// The ops of take.py.

// Reads an axis of the first input, and checks that the result can exist with `sizes` in its place.
bool replaces_axis(CheckCall& call, int axis_slot, const Dims& sizes) {
  const Dims& shape = call.shape(0);
  int64_t& axis = call.attributes[axis_slot].integer;
  if (!integer(call, axis_slot) || !wrap_axis(axis, shape.rank())) return false;
  Dims result;
  return append(result, shape, 0, static_cast<int>(axis)) &&
         append(result, sizes, 0, sizes.rank()) &&
         append(result, shape, static_cast<int>(axis) + 1, shape.rank()) && is_countable(result);
}

bool take(CheckCall& call) {
  enum { kAxis, kMode, kFillValue };
  return replaces_axis(call, kAxis, call.shape(1)) && mode(call, kMode) &&
         element(call, kFillValue, call.dtype(0));
}

bool segment_reduce(CheckCall& call) {
  enum { kSize, kReduce, kAxis, kMode };
  return static_size(call, kSize) && reduction(call, kReduce) && mode(call, kMode) &&
         replaces_axis(call, kAxis, {call.attributes[kSize].integer}) && call.rank(1) == 1 &&
         call.shape(1)[0] == call.shape(0)[static_cast<int>(call.attributes[kAxis].integer)];
}

// The op of unique.py.

// A kernel gets `axis=None` as an attribute of type kNone, and `axis=0` as a kInteger. It makes the
// values in slot 0, and each result that a flag asks for in the next free slot. The dispatcher
// returns several as a tuple.
bool unique(CheckCall& call) {
  enum { kAxis, kReturnIndex, kReturnInverse, kReturnCounts };
  Attribute& axis = call.attributes[kAxis];
  if (call.given[kAxis] == Py_None) {
    axis.type = Attribute::Type::kNone;
  } else if (!integer(call, kAxis) || !wrap_axis(axis.integer, call.rank(0)) || axis.integer) {
    return false;
  }
  return flag(call, kReturnIndex) && flag(call, kReturnInverse) && flag(call, kReturnCounts);
}

// The ops of where.py.

bool where(CheckCall& call) { return inputs_broadcast(call, 3); }

bool where_grad(CheckCall& call) {
  PyObject* given = call.given[0];
  if (!PyTuple_CheckExact(given) || PyTuple_GET_SIZE(given) != 2) return false;
  Dims& needs = tuple(call, 0, Attribute::Type::kFlags);
  for (PyObject* need : {PyTuple_GET_ITEM(given, 0), PyTuple_GET_ITEM(given, 1)}) {
    if (!PyBool_Check(need)) return false;
    needs.push(need == Py_True);
  }
  return broadcasts_to(call.shape(0), call.shape(1));
}

const std::pair<const char*, CheckFunction> kChecks[] = {
    {"boolean_mask", boolean_mask},
    {"boolean_scatter", boolean_scatter},
    {"compress", compress},
    {"count_nonzero", count_nonzero},
    {"gather_dot", gather_dot},
    {"gather_nd", gather_nd},
    {"gather_reduce", gather_reduce},
    {"masked_scatter", masked_scatter},
    {"masked_select", masked_select},
    {"masked_select_static", masked_select_static},
    {"nonzero", nonzero},
    {"scatter_nd", scatter_nd},
    {"segment_reduce", segment_reduce},
    {"segment_softmax", segment_softmax},
    {"take", take},
    {"unique", unique},
    {"where", where},
    {"where_grad", where_grad},
    {"where_index_static", where_index_static},
};

}  // namespace
}  // namespace phi

PyMODINIT_FUNC PyInit__checks() {
  using namespace phi;
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_checks", nullptr, -1};
  if (PyArray_ImportNumPyAPI() < 0) return nullptr;
  Ref module(PyModule_Create(&definition));
  const Ref checks(PyDict_New());
  if (!module || !checks) return nullptr;
  for (const auto& [op, function] : kChecks) {
    const Ref check(PyCapsule_New(reinterpret_cast<void*>(function), kCheckCapsuleName, nullptr));
    if (!check || PyDict_SetItemString(checks.get(), op, check.get()) < 0) return nullptr;
  }
  if (PyModule_AddObjectRef(module.get(), "CHECKS", checks.get()) < 0) return nullptr;
  return module.release();
}
