// The call path: read the arrays, look up the decision, check the shapes, call the kernel.
//
// It knows no op, no selection rule and no message. Python decides once for each key, which holds
// the op, the options, the attributes' names and types, and each input's owner, device and dtype.
// It holds no sizes, so a new shape costs nothing. A tuned op has a decision for each size class.
// Whatever is unusual or wrong goes to the Python version of this path, which starts again from the
// caller's arguments.
#pragma once

#include "cache.hpp"
#include "decision.hpp"
#include "results.hpp"

namespace phi {

// The arguments of `run`, as vectorcall passes them: the op, the inputs, then the keywords' values.
struct Arguments {
  PyObject* const* values;
  Py_ssize_t positional_count;
  PyObject* names;

  PyObject* op() const { return values[0]; }
  Py_ssize_t input_count() const { return positional_count - 1; }
  PyObject* input(int position) const { return values[1 + position]; }
  Py_ssize_t keyword_count() const { return names ? PyTuple_GET_SIZE(names) : 0; }
  PyObject* keyword(int position) const { return values[positional_count + position]; }

  Ref inputs() const {
    Ref tuple = checked(PyTuple_New(input_count()));
    for (int i = 0; i < input_count(); ++i) PyTuple_SET_ITEM(tuple.get(), i, Py_NewRef(input(i)));
    return tuple;
  }

  Ref pass_to(PyObject* callable) const {
    return call_python(callable, values, positional_count, names);
  }
};

// Everything here runs under the GIL, but any call into Python may let another thread in.
class Dispatcher {
 public:
  Dispatcher(PyObject* decide, PyObject* find_reader, PyObject* overrides, PyObject* open_traces)
      : readers(find_reader),
        decide_(Ref::borrow(decide)),
        overrides_(Ref::borrow(overrides)),
        open_traces_(Ref::borrow(open_traces)) {}

  // `python_path` takes the calls that this path declines. Unless `is_seen_by_library`, the array
  // library gets no chance to trace the call or to record its gradient.
  PyObject* run(const Arguments& arguments, PyObject* python_path, bool is_seen_by_library) {
    const WorkspaceLease lease;
    Workspace& workspace = *lease;
    // Python code may change an array, so a call starts again after each miss.
    for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
      Reading reading;
      if (!read(arguments, is_seen_by_library, workspace, reading)) break;

      const SharedDecision* found = decisions_.find(workspace.key);
      const bool is_by_shape = found && (*found)->kind == Decision::Kind::kByShape;
      const bool is_refined =
          is_by_shape || (found && (*found)->kind == Decision::Kind::kByAttributes);
      if (is_refined) {
        if (!refine_key(arguments, workspace, is_by_shape)) break;
        found = memo_.find(workspace.key);
      }
      if (!found) {
        if (!resolve_miss(arguments, workspace, reading, is_refined, nullptr)) break;
        continue;
      }
      if ((*found)->kind == Decision::Kind::kBySize) {
        const SharedDecision* sizes = found;
        found = (*sizes)->by_size.find(size_class(arguments, workspace));
        if (!found) {
          if (!resolve_miss(arguments, workspace, reading, is_refined, sizes)) break;
          continue;
        }
      }
      const SharedDecision decision = *found;  // It must outlive a registration by its own kernel.
      if (decision->kind == Decision::Kind::kPython) break;

      const bool has_out = decision->out_keyword >= 0;
      if (has_out && !read_out(arguments.keyword(decision->out_keyword), workspace, reading)) break;
      if (!check(arguments, *decision, workspace)) break;
      return call_kernel(arguments, *decision, workspace, reading);
    }
    return arguments.pass_to(python_path).release();
  }

  // Forgets everything, because something was registered.
  void clear() {
    ++generation_;
    const auto dropped =
        std::make_tuple(decisions_.take_all(), memo_.take_all(), readers.take_all());
  }

  bool is_tracing() const { return PyTuple_GET_SIZE(value_of(open_traces_).get()) > 0; }

  Readers readers;

 private:
  using SharedDecision = Shared<Decision>;

  // A miss in the cache, a miss in the memo, one registration in between, and the hit.
  static constexpr int kMaxAttempts = 4;

  static PHI_INLINE uint64_t size_class(const Arguments& arguments, const Workspace& workspace) {
    return size_class_of(workspace.inputs.data(), static_cast<int>(arguments.input_count()));
  }

  struct Reading {
    Ref options;
    // The caller's library. NumPy arrays may join those of another one.
    Library* library = &numpy_library;
    bool needs_gradient = false;
  };

  static Ref value_of(const Ref& variable) {
    PyObject* value;
    if (PyContextVar_Get(variable.get(), nullptr, &value) < 0) throw PythonError{};
    return Ref(value);
  }

  // Fills in the descriptors and the key, or returns false if Python must take the call.
  PHI_INLINE bool read(const Arguments& arguments, bool is_seen_by_library, Workspace& workspace,
                       Reading& reading) {
    if (arguments.input_count() < 1 || arguments.input_count() > Key::kMaxWords) return false;
    workspace.reserve(arguments.input_count(), 0);
    Key& key = workspace.key;
    key.clear();
    key.add(arguments.input_count());
    bool has_numbers = false, has_0d_numpy_array = false;
    for (int i = 0; i < arguments.input_count(); ++i) {
      Operand& operand = workspace.inputs[i];
      const InputKind kind = readers.read(arguments.input(i), operand);
      if (kind.readability == Readability::kFailed) throw PythonError{};
      if (kind.readability == Readability::kUnreadable) {
        if (arguments.input(i) != Py_None) return false;
        key.add_identity(Py_None);  // An optional input that is absent.
        operand.view.shape.clear();
        continue;
      }
      reading.needs_gradient |=
          is_seen_by_library && kind.readability == Readability::kNeedsGradient;
      key.add_identity(kind.owner);
      has_numbers |= operand.is_number;
      if (operand.is_number) continue;
      key.add(uint64_t(operand.device + 1ll) << 16 | operand.view.dtype.code() << 1 |
              kind.needs_copy);

      if (kind.library == &numpy_library) {
        has_0d_numpy_array |= operand.view.shape.rank() == 0;
      } else if (kind.library && kind.library != reading.library) {
        reading.library = kind.library;
        const int is_intercepting = is_seen_by_library ? reading.library->is_intercepting() : 0;
        if (is_intercepting < 0) throw PythonError{};
        if (is_intercepting) return false;
      }
    }
    // Another library may take such an array for a scalar, and the key holds no ranks.
    if (has_0d_numpy_array && reading.library != &numpy_library) return false;
    // A library's dtype objects last as long as it does.
    if (has_numbers) key.add_identity(checked(reading.library->default_dtype()).get());

    key.add_text(arguments.op());
    reading.options = value_of(overrides_);
    key.add_identity(reading.options.get());
    key.add(arguments.keyword_count());
    for (int i = 0; i < arguments.keyword_count(); ++i) {
      key.add_text(PyTuple_GET_ITEM(arguments.names, i));
      key.add_identity(Py_TYPE(arguments.keyword(i)));
    }
    return key.is_complete();
  }

  // Returns false unless `out` is clearly writable. Python then makes the full check.
  __attribute__((noinline)) bool read_out(PyObject* out, Workspace& workspace,
                                          const Reading& reading) {
    const InputKind kind = readers.read(out, workspace.out);
    if (kind.readability == Readability::kFailed) throw PythonError{};
    return kind.readability == Readability::kReadable && !reading.needs_gradient && kind.library &&
           kind.library == reading.library && kind.library->is_writable(out) &&
           has_nested_axes(workspace.out.view);
  }

  // Adds the attributes' values to the key, with the shapes that a Python check can see, or else
  // the ranks, which give a negative axis its meaning. It returns false for a mutable attribute.
  static bool refine_key(const Arguments& arguments, Workspace& workspace, bool is_by_shape) {
    for (int i = 0; i < arguments.input_count(); ++i) {
      if (workspace.inputs[i].is_number) continue;
      const Dims& shape = workspace.inputs[i].view.shape;
      is_by_shape ? workspace.key.add_shape(shape) : workspace.key.add(shape.rank());
    }
    for (int i = 0; i < arguments.keyword_count(); ++i)
      workspace.key.add_value(arguments.keyword(i));
    return workspace.key.is_complete();
  }

  static Decision::Kind kind_named(PyObject* answer) {
    if (answer == Py_None) return Decision::Kind::kPython;
    const bool is_by_shape = PyUnicode_CompareWithASCIIString(answer, "by shape") == 0;
    return is_by_shape ? Decision::Kind::kByShape : Decision::Kind::kByAttributes;
  }

  // Asks Python to decide, and caches the answer. An error of the call is raised here.
  // `known_sizes` is the key's entry, if it has one that only lacks this size class.
  // It returns false if Python is to take this one call.
  __attribute__((noinline)) bool resolve_miss(const Arguments& arguments, Workspace& workspace,
                                              const Reading& reading, bool is_refined,
                                              const SharedDecision* known_sizes) {
    const SharedDecision sizes = known_sizes ? *known_sizes : SharedDecision();
    const uint64_t generation = generation_;
    const Py_ssize_t count = arguments.positional_count + arguments.keyword_count();
    Ref key_objects = checked(PyTuple_Pack(1, reading.options.get()));
    key_objects = checked(PySequence_List(key_objects.get()));
    std::vector<PyObject*> values{is_refined ? Py_True : Py_False};
    for (Py_ssize_t i = 0; i < count; ++i) {
      values.push_back(arguments.values[i]);
      auto* type = reinterpret_cast<PyObject*>(Py_TYPE(arguments.values[i]));
      if (PyList_Append(key_objects.get(), type) < 0) throw PythonError{};
    }
    Ref answer =
        call_python(decide_.get(), values.data(), 1 + arguments.positional_count, arguments.names);
    if (!answer) throw PythonError{};
    const bool is_decided = PyTuple_Check(answer.get());
    const bool is_by_size =
        is_decided && checked(PyObject_GetAttrString(answer.get(), "is_by_size")).get() == Py_True;
    const SharedDecision decision =
        is_decided ? SharedDecision::make(std::move(answer), arguments.names, key_objects)
                   : SharedDecision::make(kind_named(answer.get()), key_objects);
    if (generation != generation_) return true;
    // The key holds no attribute values, yet a cast may depend on them: a mean of integers is cast
    // to float64, and their sum is not. The native check refuses such a call, which is not cached.
    if (decision->kind == Decision::Kind::kNative && !check(arguments, *decision, workspace)) {
      return false;
    }
    if (known_sizes) {
      sizes->by_size.insert(size_class(arguments, workspace), decision);
      return true;
    }

    const SharedDecision entry =
        is_by_size ? SharedDecision::make(Decision::Kind::kBySize, key_objects) : decision;
    if (is_by_size) entry->by_size.insert(size_class(arguments, workspace), decision);
    is_refined ? memo_.insert(workspace.key, entry) : decisions_.insert(workspace.key, entry);
    return true;
  }

  // Puts the attributes in the schema's order, converts the numbers, and runs the native check.
  static PHI_INLINE bool check(const Arguments& arguments, const Decision& decision,
                               Workspace& workspace) {
    workspace.reserve(arguments.input_count(), decision.attributes.size());
    PyObject** given = workspace.arguments.data() + arguments.positional_count;
    for (size_t i = 0; i < decision.attributes.size(); ++i) {
      const Decision::Source& source = decision.attributes[i];
      given[i] = source.keyword < 0 ? source.value : arguments.keyword(source.keyword);
    }
    for (int i = 0; i < arguments.input_count(); ++i) {
      Operand& operand = workspace.inputs[i];
      if (operand.is_number && !convert_number(arguments.input(i), decision.dtypes[i], operand)) {
        return false;
      }
    }
    CheckCall call{workspace.inputs.data(), static_cast<int>(arguments.input_count()), given,
                   workspace.attributes.data()};
    return !decision.check || decision.check(call);
  }

  PHI_INLINE PyObject* call_kernel(const Arguments& arguments, const Decision& decision,
                                   Workspace& workspace, const Reading& reading) {
    const int input_count = static_cast<int>(arguments.input_count());
    const int attribute_count = static_cast<int>(decision.attributes.size());
    const bool has_hooks = reading.needs_gradient || is_tracing();
    PyObject* out = decision.out_keyword < 0 ? nullptr : arguments.keyword(decision.out_keyword);
    if (!has_hooks && decision.launch.kernel) {
      PyObject* result = launch_kernel(decision.launch, workspace, input_count, attribute_count,
                                       reading.library, out, false);
      return out && result ? finish_out(decision, reading, Ref(result), out) : result;
    }

    PyObject** attributes = workspace.arguments.data() + 1 + input_count;
    Ref normalised;
    if (decision.check) {
      normalised = checked(PyTuple_New(attribute_count));
      for (int i = 0; i < attribute_count; ++i) {
        attributes[i] = attribute_to_python(workspace.attributes[i]).release();
        PyTuple_SET_ITEM(normalised.get(), i, attributes[i]);
      }
    }
    if (has_hooks || out || !decision.function) {
      return call_route(arguments, decision, workspace, attributes, out, reading.needs_gradient);
    }
    workspace.arguments[0] = decision.ctx;
    for (int i = 0; i < input_count; ++i) workspace.arguments[1 + i] = arguments.input(i);
    Ref result = call_python(decision.function, workspace.arguments.data(), 1 + input_count,
                             attribute_count ? decision.names : nullptr);
    if (!result) return nullptr;
    if (!decision.has_opaque_views &&
        is_new_result(result.get(), arguments.values + 1, workspace.inputs.data(), input_count)) {
      return result.release();
    }
    return call_python(decision.unshared, {result.get(), arguments.inputs().get()}).release();
  }

  static PyObject* finish_out(const Decision& decision, const Reading& reading, Ref result,
                              PyObject* out) {
    if (result.get() != out) return call_python(decision.copy_into, {result.get(), out}).release();
    return reading.library->mark_written(out) ? result.release() : nullptr;
  }

  // Hands a checked call to Python, which wraps the kernel in whatever else the call needs: a
  // trace, verification, a gradient, casts, conditions, a device guard or the fallback.
  __attribute__((noinline)) static PyObject* call_route(const Arguments& arguments,
                                                        const Decision& decision,
                                                        const Workspace& workspace,
                                                        PyObject* const* attributes, PyObject* out,
                                                        bool needs_gradient) {
    const Ref inputs = arguments.inputs();
    const Ref attrs = checked(PyDict_New());
    for (size_t i = 0; i < decision.attributes.size(); ++i) {
      if (PyDict_SetItem(attrs.get(), PyTuple_GET_ITEM(decision.names, i), attributes[i]) < 0) {
        throw PythonError{};
      }
    }
    if (out) return call_python(decision.run_into, {inputs.get(), attrs.get(), out}).release();
    if (!needs_gradient) return call_python(decision.run, {inputs.get(), attrs.get()}).release();

    require(decision.record, "the array library asked for a gradient that it cannot record.");
    const Ref shapes = checked(PyTuple_New(arguments.input_count()));
    for (int i = 0; i < arguments.input_count(); ++i) {
      Ref shape = checked(tuple_of(workspace.inputs[i].view.shape).release());
      PyTuple_SET_ITEM(shapes.get(), i, shape.release());
    }
    return call_python(decision.record, {inputs.get(), attrs.get(), shapes.get()}).release();
  }

  Ref decide_, overrides_, open_traces_;
  Cache<Decision, 8> decisions_;
  // A plugin's Python check may depend on shapes, and is promised not to run on every call.
  Cache<Decision, 9> memo_;
  uint64_t generation_ = 0;
};

}  // namespace phi
