// How scatter_nd folds updates into its result.
#pragma once

#include "ops/indexer.hpp"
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
  bool prefetch;
};

struct Combine {
  void (*hits)(const Hits& hits);
  // For one coordinate, rows of one element and contiguous updates; see `PlainIndex::visit`.
  int64_t (*plain)(const PlainIndex& index, int64_t first, int64_t end, char* target,
                   const char* updates);
};

// There is none for adding 16-bit floats: those are widened first.
Combine combine_for(DType dtype, Reduce reduce);

}  // namespace phi
