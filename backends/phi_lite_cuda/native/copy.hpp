// Copies and casts on the device. CuPy's own would flush subnormals to zero.
#pragma once

#include "launcher.hpp"

namespace phi::cuda {

inline Program copy_program(int size) { return {"copy.cu", size}; }
inline Program cast_program(DType from, DType to) {
  return {"cast.cu", std::max(from.size, to.size), device_type(from), device_type(to)};
}

// Writes an aligned array to `out` in C order, as `dtype`.
void copy_into(Launcher& gpu, const View& view, DType dtype, char* out);

// Does the same, with no cast, for an array that is misaligned or has its bytes swapped.
void copy_bytewise(Launcher& gpu, const View& view, bool swaps, char* out);

// Writes `view` to `out`, which has its shape and dtype and any strides. They must not overlap.
void copy_to_view(Launcher& gpu, const View& view, const View& out);

// Does the same for views that are not empty, and that need only have the same size.
void copy_in_order(Launcher& gpu, const View& view, const View& out);

// Returns the bytes of each element as more axes, in the device's order if they are swapped.
View as_bytes(const View& view, bool swaps);

// Returns a temporary C-order copy, in which broadcast axes stay broadcast.
View contiguous_copy(Launcher& gpu, const View& view);

}  // namespace phi::cuda
