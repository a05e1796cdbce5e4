// A stable sort of words by a dense key, in two steps that each write only within the cache.
//
// Each chunk is first split in place into buckets, by the top bits of the key. Each bucket then
// collects its piece of every chunk, by a counting sort on the other bits. So threads exchange the
// words once, and only to read them.
#pragma once

#include "threads/parallel.hpp"

namespace phi {

class BucketSort {
 public:
  static constexpr int64_t kChunk = 16384;

  // The key of each of the `n` words is its `bits` bits from `shift` on, above which it has none.
  // A radix sort takes over if the keys are sparse.
  BucketSort(uint64_t* words, uint64_t* spare, int64_t n, int shift, int bits);

  // Splits a chunk ahead of `finish`, while it is in the cache. Any thread may call it. It
  // works in the spare room of `own_chunk`: this chunk, or an earlier one of this thread.
  void split(int64_t chunk, int64_t own_chunk);

  // Returns `words` or `spare`, whichever holds the result.
  uint64_t* finish(Call& call);

 private:
  // The pieces of a bucket in some chunks. They go to positions from `start` on.
  struct Task {
    int64_t bucket, first_chunk, end_chunk, start;
    int64_t* counts;  // By the low bits, if the bucket has several tasks.
  };

  uint16_t* bounds(int64_t chunk) const { return &bounds_[chunk * (buckets_ + 1)]; }
  template <class Body>
  void for_words(const Task& task, const uint64_t* destination, Body body) const;
  void count(const Task& task, int64_t* counts) const;
  void place(const Task* first, const Task* end) const;

  uint64_t *const words_, *const spare_;
  const int64_t n_, chunks_;
  const int shift_, top_bits_, low_bits_;
  const int64_t buckets_;
  const bool is_sparse_;
  Buffer<uint16_t> bounds_;  // Of the buckets in each chunk. The last is 0 until it is split.
};

}  // namespace phi
