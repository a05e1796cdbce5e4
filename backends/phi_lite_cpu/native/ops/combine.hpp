// How updates are folded into a result.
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
  int64_t row_bytes;  // In the target.
  int64_t update_stride;
  bool prefetch;
};

using FoldRow = void (*)(char* row, const char* update, int64_t bytes);

struct Combine {
  FoldRow row;
  void (*hits)(const Hits& hits);
  // For rows of one element and contiguous updates; see `PlainIndex::visit`.
  int64_t (*plain)(const PlainIndex& index, int64_t first, int64_t end, char* target,
                   const char* updates, bool prefetch);
};

// A mean is folded as a sum. There is none for adding 16-bit floats: those are widened first.
Combine combine_for(DType dtype, Reduce reduce, const Isa& isa = kPortable);

// Adds float32 updates to float64 sums, or complex ones to their like.
Combine widening_sum(DType sum_type);

// Divides `n` elements of float32 or float64.
void divide(char* sums, DType dtype, int64_t n, int64_t divisor);

}  // namespace phi
