// The rows of an index, sorted by the row of the target that each one names.
#pragma once

#include "ops/scatter.hpp"

namespace phi {

// Calls `body(hit)` for each hit of a range. Loads come in groups, so that they do not wait for the
// addresses of the stores between them.
template <class Body>
PHI_INLINE void for_hits(const uint64_t* hits, int64_t at, int64_t end, Body body) {
  constexpr int kGroup = 8;
  for (; at + kGroup <= end; at += kGroup) {
    uint64_t group[kGroup];
    for (int i = 0; i < kGroup; ++i) group[i] = load_now<uint64_t>(hits + at + i);
    for (int i = 0; i < kGroup; ++i) body(group[i]);
  }
  for (; at < end; ++at) body(hits[at]);
}

// Sorts `n` words stably by their `bits` bits from `shift` on, which are one or more, and above
// which they have none. Returns `words` or `spare`, whichever holds the result.
uint64_t* radix_sort(Call& call, uint64_t* words, uint64_t* spare, int64_t n, int shift, int bits);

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
