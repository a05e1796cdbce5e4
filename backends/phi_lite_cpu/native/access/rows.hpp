// Gathers of whole rows, a row being the trailing axes of an array.
#pragma once

#include "core/buffer.hpp"
#include "core/call.hpp"
#include "threads/parallel.hpp"

namespace phi {

// Offsets are made and used this many at a time: enough to keep many cache misses in flight.
constexpr int64_t kOffsetBatch = 256;

class Rows {
 public:
  // Rows are the axes of `x` from `first_axis` on; `count` of them will be taken.
  Rows(Call& call, const View& x, int first_axis, int64_t count);

  // What offsets refer to: `x`, or a C-order copy where that is the faster way.
  const View& source() const { return source_; }
  int64_t bytes() const { return bytes_; }

  bool are_contiguous() const { return row_.is_flat(); }

  // How to split the rows between threads, at `overhead` bytes more for each.
  Work work(double overhead) const;

  // Copies the rows that start `shift` + `offsets` bytes into the source.
  void take(const int64_t* offsets, int64_t n, char* to, int64_t shift = 0) const;

 private:
  // A few long rows are each split between the threads instead.
  bool splits_rows() const { return bytes_ >= 4 << 20 && count_ < 64; }

  Call& call_;
  int64_t count_;
  Buffer<char> copy_;
  View source_;
  View row_;
  int64_t bytes_;
  bool is_large_;
};

}  // namespace phi
