// Each thread owns a part of the result, reads the whole index, and applies the updates that fall
// in its part. A cell so gets its updates in index order at any thread count, with no atomics.
#include <array>
#include <cfenv>
#include <numeric>

#include "access/copy.hpp"
#include "access/runs.hpp"
#include "ops/combine.hpp"
#include "ops/indexer.hpp"
#include "ops/ops.hpp"

namespace phi {
namespace {

constexpr DType kFloat32{Kind::kFloat, 4};

// Longer rows are handled in pieces of this many elements, which threads can own separately.
constexpr int64_t kPiece = 4 * kTile;

constexpr auto kEveryRow = [] {
  std::array<uint16_t, kOffsetBatch> rows{};
  for (int i = 0; i < kOffsetBatch; ++i) rows[i] = i;
  return rows;
}();

struct Scatter {
  Call& call;
  const View& x;
  const View& index;
  const View& updates;  // Broadcast and merged.
  int batch_dims;
  Mode mode;
  int64_t length;  // Of a row, in elements.
};

// Gives a worker the caller's rounding and flush-to-zero modes for a while.
class FloatMode {
 public:
  explicit FloatMode(const std::fenv_t* wanted) : active_(wanted) {
    if (!active_) return;
    std::fegetenv(&own_);
    std::fesetenv(wanted);
  }
  ~FloatMode() {
    if (active_) std::fesetenv(&own_);
  }

 private:
  bool active_;
  std::fenv_t own_;
};

// Calls `body(ranges)` as `in_parallel` does, with the same floating-point results on any thread.
template <class Body>
void in_parallel_floats(Call& call, const Work& work, Body body) {
  std::fenv_t callers;
  const bool threaded = thread_count(call, work.bytes) > 1 && std::fegetenv(&callers) == 0;
  in_parallel(call, work, [&](Ranges& ranges) {
    const FloatMode mode(threaded ? &callers : nullptr);
    body(ranges);
  });
}

// Applies the updates whose row, or piece of a row, starts within a range of bytes of `target`.
class Owner {
 public:
  // With `halves`, the updates are 16-bit floats and the target is float32.
  Owner(const Scatter& scatter, Indexer& indexer, const View& target, Combine combine,
        const HalfLoops* halves, bool owns_all)
      : scatter_(scatter),
        indexer_(indexer),
        target_(target),
        combine_(combine),
        halves_(halves),
        owns_all_(owns_all),
        prefetches_(should_prefetch(target, scatter.length)),
        resolver_(indexer, owns_all && prefetches_),
        reader_(scatter.updates) {}

  void apply(Range owned) {
    const int64_t length = scatter_.length, size = target_.dtype.size;
    const int64_t batch_bytes = target_.shape.product(scatter_.batch_dims, target_.rank()) * size;
    const int64_t end = ceil_div(owned.end, batch_bytes) * indexer_.rows_per_batch();
    const bool in_place = scatter_.updates.is_flat() && !halves_;
    const int64_t step = length > kPiece ? 1
                         : in_place      ? kOffsetBatch
                                         : std::min(kOffsetBatch, kPiece / length);
    const bool fuses = in_place && length == 1 && scatter_.index.shape.back() == 1 && owns_all_ &&
                       !prefetches_ && combine_.plain;
    const std::optional<PlainIndex> plain = fuses ? indexer_.plain() : std::nullopt;
    reader_.expect_reads_until(end * length);
    for (int64_t at = owned.begin / batch_bytes * indexer_.rows_per_batch(); at < end; at += step) {
      if (plain)
        at =
            combine_.plain(*plain, at, end, const_cast<char*>(target_.data), scatter_.updates.data);
      if (at == end) return;
      const int64_t n = std::min(step, end - at);
      if (!resolver_.resolve(at, n, end)) return;
      for (int64_t i = 0; i < resolver_.n_skipped; ++i) {
        resolver_.offsets[resolver_.skipped[i]] = INT64_MIN;
      }
      for (int64_t column = 0; column < length; column += kPiece) {
        apply_piece(owned, at, n, column, std::min(kPiece, length - column));
      }
    }
  }

 private:
  void apply_piece(Range owned, int64_t first, int64_t n, int64_t column, int64_t width) {
    const int64_t size = target_.dtype.size;
    char* target = const_cast<char*>(target_.data) + column * size;
    const bool takes_all = owns_all_ && resolver_.n_skipped == 0;
    const int64_t count =
        takes_all ? n : keep_owned(n, owned.begin - column * size, owned.end - owned.begin);
    if (count == 0) return;
    const char* updates = reader_.read(first * scatter_.length + column, n * width);
    if (halves_) {
      halves_->widen(updates, n * width, widened_.reserve(n * width));
      updates = reinterpret_cast<const char*>(widened_.data());
    }
    const bool prefetch = width * size > kCacheLine && exceeds_cache(target_.size() * size);
    combine_.hits({target, takes_all ? resolver_.offsets : offsets_, updates,
                   takes_all ? kEveryRow.data() : rows_, count, width * size, prefetch});
  }

  // Loads come in groups before their stores. Where speculative store bypass is off, as in many
  // virtual machines, a load waits for each earlier store's address, which here depends on data.
  int64_t keep_owned(int64_t n, uint64_t begin, uint64_t extent) {
    constexpr int kGroup = 8;
    std::fill(resolver_.offsets + n, resolver_.offsets + round_up(n, kGroup), INT64_MIN);
    int64_t count = 0;
    for (int64_t first = 0; first < n; first += kGroup) {
      int64_t group[kGroup];
      for (int i = 0; i < kGroup; ++i) group[i] = load_now<int64_t>(resolver_.offsets + first + i);
      for (int i = 0; i < kGroup; ++i) {
        offsets_[count] = group[i];
        rows_[count] = first + i;
        count += group[i] - begin < extent;
      }
    }
    if (prefetches_) {
      for (int64_t i = 0; i < count; ++i) __builtin_prefetch(target_.data + offsets_[i], 1);
    }
    return count;
  }

  const Scatter& scatter_;
  Indexer& indexer_;
  const View& target_;
  Combine combine_;
  const HalfLoops* halves_;
  const bool owns_all_, prefetches_;
  Resolver resolver_;
  Reader reader_;
  Buffer<float> widened_;
  int64_t offsets_[kOffsetBatch];
  uint16_t rows_[kOffsetBatch];
};

void apply_updates(const Scatter& scatter, const View& target, Combine combine,
                   const HalfLoops* halves = nullptr) {
  Indexer indexer(target, scatter.index, scatter.batch_dims, scatter.mode);
  const int64_t bytes = target.size() * target.dtype.size;
  const double row_bytes = scatter.length * target.dtype.size;
  // Short rows in a small result cost no more than reading the index, which threads do not share.
  const bool worth_threads =
      row_bytes >= kCacheLine || exceeds_cache(bytes) || scatter.batch_dims > 0;
  const double traffic = indexer.rows() * (2 * row_bytes + kCacheLine);
  const int threads = thread_count(scatter.call, traffic);
  const Work work{bytes, worth_threads ? traffic : 0, ceil_div(bytes, threads)};
  in_parallel_floats(scatter.call, work, [&](Ranges& ranges) {
    for (Range range; ranges.next(range);) {
      Owner(scatter, indexer, target, combine, halves, range.end - range.begin == bytes)
          .apply(range);
    }
  });
  indexer.throw_if_bad();
}

// For many short rows of 16-bit floats: the whole result is summed in float32.
void add_halves_widened(const Scatter& scatter, const HalfLoops& halves, char* out) {
  const Work work{scatter.x.size(), 8.0 * scatter.x.size(), kTile};
  Buffer<float> sums(work.size);
  for_ranges(scatter.call, work, [&](Range range) {
    halves.widen(out + 2 * range.begin, range.end - range.begin, &sums[range.begin]);
  });
  const View target(reinterpret_cast<const char*>(sums.data()), kFloat32, scatter.x.shape);
  apply_updates(scatter, target, combine_for(kFloat32, Reduce::kAdd), &halves);
  in_parallel_floats(scatter.call, work, [&](Ranges& ranges) {
    for (Range range; ranges.next(range);) {
      halves.narrow(&sums[range.begin], range.end - range.begin, out + 2 * range.begin);
    }
  });
}

struct Hit {
  int64_t target_row, update_row;
};

// A stable radix sort by target row, which is below `limit`. Returns `hits` or `spare`.
const Hit* sort_hits(Hit* hits, Hit* spare, int64_t count, int64_t limit) {
  for (int shift = 0; shift < 64 && (limit - 1) >> shift > 0; shift += 8, std::swap(hits, spare)) {
    int64_t next[257] = {};
    for (int64_t i = 0; i < count; ++i) ++next[(hits[i].target_row >> shift & 255) + 1];
    std::partial_sum(next, next + 256, next);
    for (int64_t i = 0; i < count; ++i) spare[next[hits[i].target_row >> shift & 255]++] = hits[i];
  }
  return hits;
}

// Returns the number of updates that are not skipped.
int64_t list_hits(const Scatter& scatter, int64_t rows, Hit* hits) {
  // With one byte to a row, offsets are row numbers.
  const int indexed = scatter.batch_dims + scatter.index.shape.back();
  const View numbering(scatter.x.data, {Kind::kUnsigned, 1}, scatter.x.axes(0, indexed).shape);
  Indexer indexer(numbering, scatter.index, scatter.batch_dims, scatter.mode);
  Resolver resolver(indexer, false);
  int64_t count = 0;
  for (int64_t at = 0; at < rows; at += kOffsetBatch) {
    const int64_t n = std::min(kOffsetBatch, rows - at);
    if (!resolver.resolve(at, n, rows)) indexer.throw_if_bad();
    for (int64_t i = 0; i < resolver.n_skipped; ++i) resolver.offsets[resolver.skipped[i]] = -1;
    for (int64_t i = 0; i < n; ++i) {
      if (resolver.offsets[i] >= 0) hits[count++] = {resolver.offsets[i], at + i};
    }
  }
  return count;
}

// For few or long rows: the updates are sorted by their row, which is then summed in the cache.
void add_halves_sorted(const Scatter& scatter, const HalfLoops& halves, char* out) {
  const int64_t rows = scatter.updates.size() / scatter.length;
  if (rows > kTile) scatter.call.expect_long_work();
  Buffer<Hit> listed(rows), spare(rows);
  const int64_t count = list_hits(scatter, rows, listed.data());
  const Hit* hits =
      sort_hits(listed.data(), spare.data(), count, scatter.x.size() / scatter.length);

  constexpr int64_t kAhead = 6;
  // An item is one piece of one hit; the first hit of each row does the work of all.
  const int64_t length = scatter.length, pieces = ceil_div(length, kTile);
  const Work work{count * pieces, count * (12.0 * length + kCacheLine)};
  in_parallel_floats(scatter.call, work, [&](Ranges& ranges) {
    Reader reader(scatter.updates);
    Buffer<float> sums(std::min(length, kTile));
    for (Range range; ranges.next(range);) {
      for (int64_t item = range.begin; item < range.end; ++item) {
        const int64_t first = item / pieces, column = item % pieces * kTile;
        const int64_t row = hits[first].target_row, n = std::min(kTile, length - column);
        if (first > 0 && hits[first - 1].target_row == row) continue;
        char* cells = out + 2 * (row * length + column);
        halves.widen(cells, n, sums.data());
        for (int64_t i = first; i < count && hits[i].target_row == row; ++i) {
          if (i + kAhead < count && scatter.updates.is_flat()) {
            const Hit later = hits[i + kAhead];
            prefetch_run(out + 2 * (later.target_row * length + column), 2 * n);
            prefetch_run(scatter.updates.data + 2 * (later.update_row * length + column), 2 * n);
          }
          halves.add(reader.read(hits[i].update_row * length + column, n), n, sums.data());
        }
        halves.narrow(sums.data(), n, cells);
      }
    }
  });
}

}  // namespace

void scatter_nd(Call& call, const View& x, const View& index, const View& updates, Reduce reduce,
                int batch_dims, Mode mode) {
  require(updates.dtype.size == x.dtype.size, "updates must have the dtype of x.");
  const Dims shape = gathered_shape(x, index, batch_dims);
  char* out = call.allocate(0, x.shape, Output::kLikeInput);
  copy_all(call, x.merged(), out);
  if (x.size() == 0 || shape.product() == 0) return check_index(call, x, index, batch_dims, mode);

  const int64_t length = shape.product(index.rank() - 1, shape.rank());
  const View flat_updates = updates.broadcast_to(shape).merged();
  const Scatter scatter{call, x, index, flat_updates, batch_dims, mode, length};
  const bool is_half =
      x.dtype.size == 2 && (x.dtype.kind == Kind::kFloat || x.dtype.kind == Kind::kBfloat);
  if (reduce != Reduce::kAdd || !is_half) {
    return apply_updates(scatter, View(out, x.dtype, x.shape), combine_for(x.dtype, reduce));
  }
  // Sorting one update costs about as much as widening and narrowing 32 elements.
  const HalfLoops& halves = x.dtype.kind == Kind::kFloat ? call.isa.float16 : call.isa.bfloat16;
  const bool sorts = shape.product() / length < x.size() / 32 || length >= 64;
  (sorts ? add_halves_sorted : add_halves_widened)(scatter, halves, out);
}

}  // namespace phi
