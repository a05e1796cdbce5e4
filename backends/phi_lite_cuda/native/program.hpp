// Names for the programs in kernels/ and for their kernels. kernels/kernel.cuh says what a program
// is.
#pragma once

#include <cstdint>
#include <vector>

#include "arguments/layout.cuh"
#include "phi/python.hpp"

namespace phi::cuda {

// Which of the layouts `Narrow`, `Wide` and `Deep` a program is compiled for.
enum class LayoutKind { kNarrow, kWide, kDeep };

// Every string here and in KernelId is a literal, so that comparing addresses is enough.
struct Program {
  const char* file;
  int size = 1;                 // PHI_SIZE
  const char* type = nullptr;   // PHI_TYPE
  const char* other = nullptr;  // PHI_OTHER
  LayoutKind layout_kind = LayoutKind::kNarrow;

  Program in(LayoutKind wanted) const { return {file, size, type, other, wanted}; }
};

using Programs = std::vector<Program>;

// The kernel `phi_<name>_<variant>` of a program, or `phi_<name>` if it has no variants. A trace
// shows the name alone.
struct KernelId {
  Program program;
  const char* name;
  const char* variant = nullptr;

  bool operator==(const KernelId& that) const {
    const Program &a = program, &b = that.program;
    return name == that.name && variant == that.variant && a.file == b.file && a.size == b.size &&
           a.type == b.type && a.other == b.other && a.layout_kind == b.layout_kind;
  }

  struct Hash {
    size_t operator()(const KernelId& id) const {
      const auto bits = [](const char* text) { return reinterpret_cast<uintptr_t>(text); };
      return (bits(id.name) * 31 + bits(id.variant)) * 31 + bits(id.program.type) + id.program.size;
    }
  };
};

inline bool is_real_float(DType dtype) {
  return dtype.kind == Kind::kFloat || dtype.kind == Kind::kBfloat;
}

// Returns the struct in kernels/dtypes.cuh for a dtype.
const char* device_type(DType dtype);

// Returns a list of tuples with the fields of `compiler.Program`.
Ref to_python(const Programs& programs);

}  // namespace phi::cuda
