// Turns the rows of an index into byte offsets, for the ops that gather and scatter.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "access/reader.hpp"
#include "access/rows.hpp"
#include "access/runs.hpp"
#include "ops/ops.hpp"

namespace phi {

// An index as gather_nd takes it, with the coordinates of a row along its last axis.
struct Index {
  View coordinates;
  int batch_dims;
  Mode mode;
  bool wraps = true;  // Whether a negative coordinate counts from the end.
};

// The shape that gather_nd gives.
Dims gathered_shape(const View& x, const View& index, int batch_dims);

// Whether to prefetch rows of `length` elements as their offsets are found. A small target is in
// the cache, and long rows are prefetched as they are copied.
inline bool should_prefetch(const View& target, int64_t length) {
  return exceeds_cache(target.size() * target.dtype.size) &&
         length * target.dtype.size <= kCacheLine;
}

// The commonest index, contiguous with one or two coordinates per row and no batches, gets a loop
// that is fused with the use of its offsets.
struct PlainIndex {
  const char* data;
  int element_size, depth;
  uint64_t sizes[2];
  int64_t strides[2];

  // Calls `body(row, offset)` from `first` on, and returns the row where it stopped: shortly before
  // `end` or a negative or bad coordinate. What follows is left to a Resolver.
  // With `Ahead`, it prefetches the element of `target` for so many rows later.
  template <int Depth, int Ahead = 0, class Body>
  PHI_INLINE int64_t visit_at_depth(int64_t first, int64_t end, Body body,
                                    const char* target = nullptr) const {
    return element_size == 4 ? visit_as<int32_t, Depth, Ahead>(*this, first, end, body, target)
                             : visit_as<int64_t, Depth, Ahead>(*this, first, end, body, target);
  }

  template <int Ahead = 0, class Body>
  PHI_INLINE int64_t visit(int64_t first, int64_t end, Body body,
                           const char* target = nullptr) const {
    return depth == 1 ? visit_at_depth<1, Ahead>(first, end, body, target)
                      : visit_at_depth<2, Ahead>(first, end, body, target);
  }

 private:
  template <class Integer, int Depth, int Ahead, class Body>
  static PHI_INLINE int64_t visit_as(PlainIndex index, int64_t row, int64_t end, Body body,
                                     const char* target) {
    constexpr int kGroup = 4;
    for (; row + Ahead + kGroup <= end; row += kGroup) {
      for (int i = 0; Ahead && i < kGroup; ++i) {
        // These coordinates are not checked yet, but a prefetch may name any address.
        uintptr_t address = reinterpret_cast<uintptr_t>(target);
        for (int axis = 0; axis < Depth; ++axis) {
          const char* later = index.data + ((row + Ahead + i) * Depth + axis) * sizeof(Integer);
          address += static_cast<uintptr_t>(load_now<Integer>(later)) * index.strides[axis];
        }
        __builtin_prefetch(reinterpret_cast<const void*>(address), 1);
      }
      int64_t offsets[kGroup] = {};
      for (int i = 0; i < kGroup * Depth; ++i) {
        const int64_t value = load_now<Integer>(index.data + (row * Depth + i) * sizeof(Integer));
        if (static_cast<uint64_t>(value) >= index.sizes[i % Depth]) return row;
        offsets[i / Depth] += value * index.strides[i % Depth];
      }
      for (int i = 0; i < kGroup; ++i) body(row + i, offsets[i]);
    }
    return row;
  }
};

// Shared by the threads of one call.
class Indexer {
 public:
  // Offsets are into `target`. Both arguments must outlive the indexer.
  Indexer(const View& target, const Index& index);

  int64_t rows() const { return rows_; }
  int64_t rows_per_batch() const { return rows_per_batch_; }

  std::optional<PlainIndex> plain() const;

  // Throws OutOfRange for the first bad coordinate that any resolver met.
  void throw_if_bad() const;

 private:
  friend class Resolver;
  void report(int64_t position, int64_t value);

  const View& target_;
  const View& index_;
  const View flat_index_, batches_;
  const int batch_dims_, depth_;
  const Mode mode_;
  const bool wraps_;
  const int64_t rows_, rows_per_batch_;

  std::mutex mutex_;
  std::atomic<int64_t> bad_position_{INT64_MAX};
  int64_t bad_value_ = 0;
};

// One thread's batch of offsets. Each coordinate is read once, and that value is both checked and
// used, so no change by another thread can lead out of bounds.
class Resolver {
 public:
  Resolver(Indexer& indexer, bool prefetch);

  // Resolves `n` rows, at most kOffsetBatch, from `first` on, of a range that goes on to `end`.
  // False if there is a bad coordinate in or before them.
  bool resolve(int64_t first, int64_t n, int64_t end);

  // Puts the skipped rows far outside any array.
  void mark_skipped() {
    for (int64_t i = 0; i < n_skipped; ++i) offsets[skipped[i]] = INT64_MIN;
  }

  int64_t offsets[kOffsetBatch];
  // The rows that Mode::kFill leaves out; their offset is 0.
  uint16_t skipped[kOffsetBatch];
  int64_t n_skipped = 0;

 private:
  template <class Integer, Mode kMode, int Depth>
  bool resolve_as(const char* coordinates, int64_t first, int64_t n, const int64_t* starts);

  Indexer& indexer_;
  Reader reader_;
  const int64_t prefetch_mask_;
};

// Throws what a use of `index` would throw, and moves no data.
void check_index(Call& call, const View& x, const Index& index);

// An index of any shape into one axis, as in take and segment_reduce.
class AxisIndex {
 public:
  // `values` must outlive this. The axis has `size` elements.
  AxisIndex(const View& values, int axis, int64_t size, Mode mode, bool wraps);

  // The same as an Index, for each element of `batches`.
  Index repeated(const Dims& batches) const;

  void check(Call& call) const;

  // Runs `body`, which uses `index`, and restates its OutOfRange in terms of `values` and the axis.
  template <class Body>
  void reword_errors(const Index& index, Body body) const {
    try {
      body();
    } catch (const OutOfRange& error) {
      throw reworded(error, index);
    }
  }

 private:
  OutOfRange reworded(const OutOfRange& error, const Index& index) const;

  const View& values_;
  int axis_;
  int64_t size_;
  Mode mode_;
  bool wraps_;
};

}  // namespace phi
