// The module phi_lite_cpu._native: the kernels by op, and the settings that tests change.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include "ops/ops.hpp"
#include "phi/process_limits.hpp"
#include "threads/cpu_count.hpp"
#include "threads/parallel.hpp"

namespace nb = nanobind;

namespace phi {
namespace {

// It is set before any call. A bad name is refused by each call, never by the import.
std::string requested_isa;
std::atomic<const Isa*> found_isa{nullptr};

void define_kernels(nb::module_& m) {
  nb::dict kernels;
  for (const KernelEntry& entry : kernel_entries()) {
    kernels[entry.op] = nb::steal(entry.make_capsule());
  }
  m.attr("KERNELS") = kernels;
}

void define_settings(nb::module_& m) {
  m.def("use_pool", [](nb::capsule pool) { scratch_pool = static_cast<MemoryPool*>(pool.data()); });
  m.def("request_isa", [](nb::bytes name) {
    requested_isa.assign(name.c_str(), name.size());
    found_isa = nullptr;
  });
  m.def("current_isa", [] {
    try {
      return current_isa().name;
    } catch (...) {
      raise_python_error(nb::str("cpu").ptr(), Py_None);
      throw nb::python_error();
    }
  });
  m.def("supported_isas", [] {
    nb::list names;
    for (const Isa* isa : supported_isas()) names.append(isa->name);
    return names;
  });
  m.def("usable_cpus", usable_cpus);
  m.def("default_threads", [] { return default_threads(0); });
  m.def("cgroup_cpu_limit", cgroup_cpu_limit);
  m.def("cgroup_memory_limit", cgroup_memory_limit);
  m.def("swap_bytes_per_thread",
        [](int64_t bytes) { return bytes_per_thread.exchange(std::max<int64_t>(bytes, 1)); });
}

}  // namespace

const Isa& current_isa() {
  const Isa* found = found_isa;
  return *(found ? found : found_isa = &find_isa(requested_isa));
}

}  // namespace phi

NB_MODULE(_native, m) {
  phi::define_kernels(m);
  phi::define_settings(m);
}
