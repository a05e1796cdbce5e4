// The module phi_lite_cpu._native. Each op takes the thread limit first, 0 for the default.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include <climits>
#include <string_view>
#include <utility>

#include "ops/ops.hpp"
#include "python/numpy_call.hpp"
#include "threads/cpu_count.hpp"
#include "threads/parallel.hpp"

namespace phi {
namespace {

using Object = nb::handle;

// Guarded by the interpreter lock. A bad name is refused by each call, never by the import.
std::string requested_isa;
const Isa* found_isa = nullptr;

const Isa& current_isa() { return *(found_isa ? found_isa : found_isa = &find_isa(requested_isa)); }

int64_t saturated(Object number) {
  int overflow;
  const int64_t value = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
  if (value == -1 && PyErr_Occurred()) throw nb::python_error();
  return overflow ? overflow * INT64_MAX : value;
}

template <class Enum>
Enum parse(const char* name, std::initializer_list<std::string_view> names) {
  const auto found = std::find(names.begin(), names.end(), name);
  require(found != names.end(), "unknown mode or reduce.");
  return static_cast<Enum>(found - names.begin());
}

Mode parse_mode(const char* name) { return parse<Mode>(name, {"raise", "clip", "fill"}); }

template <int Results, class Body>
nb::object run(const char* op, Object threads, Object like, Body body) {
  try {
    const int limit = std::clamp<int64_t>(saturated(threads), 0, INT_MAX);
    NumpyCall call(current_isa(), limit, like);
    body(call);
    nb::object first = call.result(0);
    if constexpr (Results == 2) return nb::make_tuple(first, call.result(1));
    return first;
  } catch (...) {
    raise_for(op);
  }
}

void define_selection(nb::module_& m) {
  m.def("where_index", [](Object threads, Object condition) {
    return run<1>("where_index", threads, condition,
                  [&](Call& call) { where_index(call, view_of(condition)); });
  });
  m.def("where_index_static", [](Object threads, Object condition, Object size, nb::tuple row) {
    return run<2>("where_index_static", threads, condition, [&](Call& call) {
      Dims padding;
      for (Object value : row) padding.push(saturated(value));
      where_index_static(call, view_of(condition), saturated(size), padding);
    });
  });
  m.def("count_nonzero", [](Object threads, Object x, nb::tuple axis) {
    return run<1>("count_nonzero", threads, x, [&](Call& call) {
      uint64_t axes = 0;
      for (Object value : axis) axes |= 1ull << (saturated(value) & 63);
      count_nonzero(call, view_of(x), axes);
    });
  });
  m.def("masked_select", [](Object threads, Object x, Object mask) {
    return run<1>("masked_select", threads, x,
                  [&](Call& call) { masked_select(call, view_of(x), view_of(mask)); });
  });
  m.def("masked_select_static", [](Object threads, Object x, Object mask, Object size,
                                   Object fill) {
    return run<2>("masked_select_static", threads, x, [&](Call& call) {
      masked_select_static(call, view_of(x), view_of(mask), saturated(size), Scalar(fill, x).bits);
    });
  });
  m.def("boolean_mask", [](Object threads, Object x, Object mask, int axis) {
    return run<1>("boolean_mask", threads, x,
                  [&](Call& call) { boolean_mask(call, view_of(x), view_of(mask), axis); });
  });
  m.def("masked_scatter", [](Object threads, Object x, Object mask, Object source, bool exact) {
    return run<1>("masked_scatter", threads, x, [&](Call& call) {
      masked_scatter(call, view_of(x), view_of(mask), view_of(source), exact);
    });
  });
  m.def("where", [](Object threads, Object condition, Object x, Object y) {
    return run<1>("where", threads, x,
                  [&](Call& call) { where(call, view_of(condition), view_of(x), view_of(y)); });
  });
  m.def("where_grad", [](Object threads, Object condition, Object dout, bool dx, bool dy) {
    return run<2>("where_grad", threads, dout,
                  [&](Call& call) { where_grad(call, view_of(condition), view_of(dout), dx, dy); });
  });
}

void define_indexing(nb::module_& m) {
  m.def("gather_nd",
        [](Object threads, Object x, Object index, int batch_dims, const char* mode, Object fill) {
          return run<1>("gather_nd", threads, x, [&](Call& call) {
            gather_nd(call, view_of(x), view_of(index), batch_dims, parse_mode(mode),
                      Scalar(fill, x).bits);
          });
        });
  m.def("scatter_nd", [](Object threads, Object x, Object index, Object updates, const char* reduce,
                         int batch_dims, const char* mode) {
    return run<1>("scatter_nd", threads, x, [&](Call& call) {
      scatter_nd(call, view_of(x), view_of(index), view_of(updates),
                 parse<Reduce>(reduce, {"set", "add", "min", "max"}), batch_dims, parse_mode(mode));
    });
  });
}

void define_settings(nb::module_& m) {
  m.def("request_isa", [](nb::bytes name) {
    requested_isa.assign(name.c_str(), name.size());
    found_isa = nullptr;
  });
  m.def("current_isa", [] {
    try {
      return current_isa().name;
    } catch (...) {
      raise_for("cpu");
    }
  });
  m.def("supported_isas", [] {
    nb::list names;
    for (const Isa* isa : supported_isas()) names.append(isa->name);
    return names;
  });
  m.def("usable_cpus", usable_cpus);
  m.def("cgroup_cpu_limit", cgroup_cpu_limit);
  m.def("swap_bytes_per_thread",
        [](int64_t bytes) { return bytes_per_thread.exchange(std::max<int64_t>(bytes, 1)); });
}

}  // namespace
}  // namespace phi

NB_MODULE(_native, m) {
  if (PyArray_ImportNumPyAPI() < 0) throw nanobind::python_error();
  phi::define_selection(m);
  phi::define_indexing(m);
  phi::define_settings(m);
}
