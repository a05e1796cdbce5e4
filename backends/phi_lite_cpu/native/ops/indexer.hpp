// Turns the rows of an index into byte offsets, for gather_nd and scatter_nd.
#pragma once

#include <atomic>
#include <mutex>

#include "access/reader.hpp"
#include "access/rows.hpp"
#include "ops/ops.hpp"

namespace phi {

// The shape that gather_nd gives.
Dims gathered_shape(const View& x, const View& index, int batch_dims);

// Shared by the threads of one call.
class Indexer {
 public:
  // Offsets are into `target`. All arguments must outlive the indexer.
  Indexer(const View& target, const View& index, int batch_dims, Mode mode);

  int64_t rows() const { return rows_; }
  int64_t rows_per_batch() const { return rows_per_batch_; }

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

  int64_t offsets[kOffsetBatch];
  // The rows that Mode::kFill leaves out; their offset is 0.
  uint16_t skipped[kOffsetBatch];
  int64_t n_skipped = 0;

 private:
  template <class Index, Mode kMode, int Depth>
  bool resolve_as(const char* coordinates, int64_t first, int64_t n, const int64_t* starts);

  Indexer& indexer_;
  Reader reader_;
  const int64_t prefetch_mask_;
};

// For calls that move no data: raises what they would have raised.
void check_index(Call& call, const View& x, const View& index, int batch_dims, Mode mode);

}  // namespace phi
