// The rows of an index, sorted by the row of the target that each one names.
#pragma once

#include "ops/scatter.hpp"

namespace phi {

// The sort is stable, so the updates of one target row stay in index order. A hit is one word: the
// target row, and below it the update row.
class SortedHits {
 public:
  // Whether both row numbers fit a word.
  static bool fit(const Scatter& scatter);

  // Throws OutOfRange. Rows that Mode::kFill skips are left out.
  explicit SortedHits(const Scatter& scatter);

  int64_t count() const { return count_; }
  int64_t target_row(int64_t i) const { return hits_[i] >> shift_; }
  int64_t update_row(int64_t i) const { return hits_[i] & ((uint64_t{1} << shift_) - 1); }

 private:
  Buffer<uint64_t> storage_;
  const uint64_t* hits_;
  int64_t count_;
  int shift_;
};

}  // namespace phi
