// Shapes and strided views of other people's memory.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/element.hpp"
#include "core/errors.hpp"

namespace phi {

constexpr int kMaxRank = 64;

inline int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0); }
inline int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// One number per axis. Only the used part is touched, which matters on tiny inputs.
class Dims {
 public:
  Dims() {}
  Dims(std::initializer_list<int64_t> values) {
    for (int64_t value : values) push(value);
  }
  Dims(const Dims& other) { append(other, 0, other.rank_); }
  Dims& operator=(const Dims&) = delete;

  int rank() const { return rank_; }
  int64_t& operator[](int axis) { return values_[axis]; }
  int64_t operator[](int axis) const { return values_[axis]; }
  int64_t& back() { return values_[rank_ - 1]; }
  int64_t back() const { return values_[rank_ - 1]; }
  const int64_t* begin() const { return values_; }
  const int64_t* end() const { return values_ + rank_; }

  void push(int64_t value) {
    require(rank_ < kMaxRank, "the result would have more than 64 axes. Merge some axes first.");
    values_[rank_++] = value;
  }
  void append(const Dims& other, int first, int last) {
    for (int axis = first; axis < last; ++axis) push(other[axis]);
  }

  // The product of the axes from `first` to `last`; it saturates, as broadcasts can overflow.
  int64_t product(int first, int last) const {
    int64_t total = 1;
    for (int axis = first; axis < last; ++axis) {
      if (__builtin_mul_overflow(total, values_[axis], &total)) total = INT64_MAX;
    }
    return total;
  }
  int64_t product() const { return product(0, rank_); }

 private:
  int rank_ = 0;
  int64_t values_[kMaxRank];
};

struct View {
  View(const char* data, DType dtype) : data(data), dtype(dtype) {}

  // A C-order view of `data`.
  View(const char* data, DType dtype, const Dims& shape);

  const char* data;
  DType dtype;
  Dims shape;
  Dims strides;  // In bytes.

  int rank() const { return shape.rank(); }
  int64_t size() const { return shape.product(); }
  void add_axis(int64_t size, int64_t stride) {
    shape.push(size);
    strides.push(stride);
  }

  View axes(int first, int last) const;
  View broadcast_to(const Dims& target) const;

  // The same elements in the same order over the fewest axes, and at least one.
  View merged() const;

  // Each broadcast axis before `last` cut to one element.
  View without_repeats(int last) const;

  // For a merged view: whether it is one run of memory.
  bool is_flat() const { return rank() == 1 && strides[0] == dtype.size; }

  // For a merged view: the byte offset of the element at a row-major position.
  int64_t offset_of(int64_t position) const {
    int64_t offset = 0;
    for (int axis = rank() - 1; axis > 0; --axis) {
      offset += position % shape[axis] * strides[axis];
      position /= shape[axis];
    }
    return offset + position * strides[0];
  }
};

Dims broadcast_shapes(const Dims& a, const Dims& b);

// The first of the trailing axes along which `view` does not change.
int first_constant_axis(const View& view);

}  // namespace phi
