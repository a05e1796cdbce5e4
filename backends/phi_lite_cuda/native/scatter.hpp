// Writes or combines slices at the rows of an index, with the same bits on every run.
#pragma once

#include "index.hpp"

namespace phi::cuda {

enum class Reduce { kSet, kAdd, kMin, kMax, kMean };

inline Reduce reduce_of(const Attribute& attribute) {
  return attribute.choice<Reduce>({"set", "add", "min", "max", "mean"});
}

// Returns no programs for a reduction that has no meaning for the dtype.
Programs scatter_programs(DType dtype, Reduce reduce);

// Writes `x` to `out` with `updates` applied at the rows of `index`, and checks the index as its
// mode says. `updates` has the dtype of `out`, and broadcasts to `index.gathered_shape()`.
//
// `out` is in C order and aligned to 16 bytes, or else it is `x` itself, with any strides. If `x`
// is null, each cell reduces its updates alone, an empty one is zero, and `out` may be transposed.
void scatter(Launcher& gpu, const View* x, Index& index, const View& updates, Reduce reduce,
             const View& out);

}  // namespace phi::cuda
