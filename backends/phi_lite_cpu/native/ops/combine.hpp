// How scatter_nd folds updates into its result.
#pragma once

#include "ops/ops.hpp"

namespace phi {

// Row `rows[i]` of `updates` goes `offsets[i]` bytes into `target`, in the order of i.
struct Hits {
  char* target;
  const int64_t* offsets;
  const char* updates;
  const uint16_t* rows;
  int64_t count;
  int64_t row_bytes;
};

using Combine = void (*)(const Hits& hits);

// There is none for adding 16-bit floats: those are widened first.
Combine combine_for(DType dtype, Reduce reduce);

}  // namespace phi
