#include "access/reader.hpp"

#include "access/copy.hpp"

namespace phi {

const char* Reader::read_strided(int64_t first, int64_t n) {
  constexpr int64_t kLongestPeriod = 8 * kTile;
  const int size = view_.dtype.size;
  if (view_.strides.back() == size && first % view_.shape.back() + n <= view_.shape.back()) {
    return view_.data + view_.offset_of(first);
  }
  // A scalar, or a short pattern that repeats, is laid out once and read at each phase.
  const int64_t period = view_.strides[0] == 0 ? view_.shape.product(1, view_.rank()) : INT64_MAX;
  const bool repeats = period <= kLongestPeriod;
  if (repeats) first %= period;
  if (first < begin_ || first + n > end_) {
    begin_ = repeats ? 0 : first;
    end_ = repeats ? std::min(view_.size(), period + n)
                   : first + std::max(n, std::min(transposed_span(view_), limit_ - first));
    copy_range(view_, begin_, end_ - begin_, window_.reserve((end_ - begin_) * size));
  }
  return window_.data() + (first - begin_) * size;
}

}  // namespace phi
