// Each thread owns a part of the result and applies, in index order, the updates that fall in it.
// The bits so come out the same at any thread count, with no atomics. A long sum whose order is
// free is first cut into stretches, each with a result of its own.
#include <array>

#include "access/copy.hpp"
#include "ops/scatter.hpp"

namespace phi {
namespace {

// Longer rows are handled in pieces of this many elements, which threads can own separately.
constexpr int64_t kPiece = 4 * kTile;

constexpr auto kEveryRow = [] {
  std::array<uint16_t, kOffsetBatch> rows{};
  for (int i = 0; i < kOffsetBatch; ++i) rows[i] = i;
  return rows;
}();

// The bytes from the first to the last element of a view, counted from its `data`.
Range span_of(const View& view) {
  Range span{0, view.dtype.size};
  for (int axis = 0; axis < view.rank(); ++axis) {
    (view.strides[axis] < 0 ? span.begin : span.end) += (view.shape[axis] - 1) * view.strides[axis];
  }
  return span;
}

// Whether one loop can read a plain index and apply the updates.
bool can_fuse(const Scatter& scatter, const Combine& combine) {
  return scatter.length == 1 && combine.plain && scatter.updates.is_flat() && !scatter.half_loops();
}

double traffic_of(const Scatter& scatter, const View& target, Range rows) {
  return (rows.end - rows.begin) * (2.0 * scatter.length * target.dtype.size + kCacheLine);
}

// Applies the updates whose row, or piece of a row, starts within a range of bytes of `target`.
class Owner {
 public:
  Owner(const Scatter& scatter, Indexer& indexer, const View& target, Combine combine,
        bool owns_all)
      : scatter_(scatter),
        indexer_(indexer),
        target_(target),
        row_(target.axes(scatter.indexed_axes(), target.rank()).merged()),
        combine_(combine),
        halves_(scatter.half_loops()),
        owns_all_(owns_all),
        resolver_(indexer, false),
        reader_(scatter.updates) {}

  void apply(Range owned, Range rows) {
    const int64_t length = scatter_.length, piece = row_.is_flat() ? kPiece : 1;
    const auto [first, end] = rows_that_may_hit(owned, rows);
    const bool in_place = scatter_.updates.is_flat() && !halves_;
    const int64_t step = length > kPiece ? 1
                         : in_place      ? kOffsetBatch
                                         : std::min(kOffsetBatch, kPiece / length);
    const bool fuses = owns_all_ && can_fuse(scatter_, combine_);
    const std::optional<PlainIndex> plain = fuses ? indexer_.plain() : std::nullopt;
    reader_.expect_reads_until(end * length);
    for (int64_t at = first; at < end; at += step) {
      if (plain)
        at = combine_.plain(*plain, at, end, const_cast<char*>(target_.data), scatter_.updates.data,
                            should_prefetch(target_, 1));
      if (at == end) return;
      const int64_t n = std::min(step, end - at);
      if (!resolver_.resolve(at, n, end)) return;
      resolver_.mark_skipped();
      for (int64_t column = 0; column < length; column += piece) {
        apply_piece(owned, at, n, column, std::min(piece, length - column));
      }
    }
  }

 private:
  // Where batches lie one after another, an owner need read the index only for its own.
  Range rows_that_may_hit(Range owned, Range all) const {
    const int batch_dims = scatter_.index.batch_dims;
    if (batch_dims == 0 || owns_all_) return all;
    const View batches = target_.axes(0, batch_dims).merged();
    const Range batch = span_of(target_.axes(batch_dims, target_.rank()));
    const int64_t step = batches.strides[0], rows = indexer_.rows_per_batch();
    if (batches.rank() > 1 || step < batch.end - batch.begin) return all;
    return {(owned.begin - batch.begin) / step * rows,
            ceil_div(owned.end - batch.begin, step) * rows};
  }

  void apply_piece(Range owned, int64_t first, int64_t n, int64_t column, int64_t width) {
    const int64_t size = target_.dtype.size, length = scatter_.length;
    const int64_t shift = row_.offset_of(column);
    const bool takes_all = owns_all_ && resolver_.n_skipped == 0;
    const int64_t count =
        takes_all ? n : keep_owned(n, owned.begin - shift, owned.end - owned.begin);
    if (count == 0) return;
    // Several rows are read to their end, so that the reader's window serves their other columns.
    const int64_t elements = n == 1 ? width : n * length - column;
    const char* updates = reader_.read(first * length + column, elements);
    if (halves_) {
      halves_->widen(updates, elements, widened_.reserve(elements));
      updates = reinterpret_cast<const char*>(widened_.data());
    }
    const int64_t update_size = halves_ ? sizeof(float) : scatter_.updates.dtype.size;
    combine_.hits({const_cast<char*>(target_.data) + shift,
                   takes_all ? resolver_.offsets : offsets_, updates,
                   takes_all ? kEveryRow.data() : rows_, count, width * size,
                   std::min(length, kPiece) * update_size, exceeds_cache(target_.size() * size)});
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
    return count;
  }

  const Scatter& scatter_;
  Indexer& indexer_;
  const View target_;
  const View row_;
  Combine combine_;
  const HalfLoops* halves_;
  const bool owns_all_;
  Resolver resolver_;
  Reader reader_;
  Buffer<float> widened_;
  int64_t offsets_[kOffsetBatch];
  uint16_t rows_[kOffsetBatch];
};

// If the ids never decrease, as those of a graph's edges often do, threads split the updates where
// the id changes, and each reads only its own. Returns false, with nothing done, for other ids.
bool apply_in_runs(const Scatter& scatter, Indexer& indexer, const View& target, Combine combine,
                   Range rows) {
  const std::optional<PlainIndex> plain = indexer.plain();
  if (!plain || plain->depth != 1 || scatter.length > kPiece) return false;
  const int64_t n = rows.end - rows.begin;
  const int size = plain->element_size;
  const auto id = [data = plain->data + rows.begin * size, size](int64_t row) -> int64_t {
    return size == 4 ? load_now<int32_t>(data + 4 * row) : load_now<int64_t>(data + 8 * row);
  };
  const auto ascends = [&](Range range, int64_t step) {
    for (int64_t row = std::max(range.begin, step); row < range.end; row += step) {
      if (id(row) < id(row - step)) return false;
    }
    return true;
  };
  // Different ids that are out of range may name one row.
  if (id(0) < 0 || uint64_t(id(n - 1)) >= plain->sizes[0]) return false;
  if (!ascends({0, n}, ceil_div(n, 32))) return false;
  std::atomic<bool> is_sorted = true;
  for_ranges(scatter.call, {n, 16.0 * n}, [&](Range range) {
    if (is_sorted && !ascends(range, 1)) is_sorted = false;
  });
  if (!is_sorted) return false;

  const auto start_of_run_from = [&](int64_t row) {
    if (row == 0) return row;
    const int64_t before = id(row - 1);
    for (int64_t end = n; row < end;) {
      const int64_t middle = row + (end - row) / 2;
      id(middle) > before ? end = middle : row = middle + 1;
    }
    return row;
  };
  // Each bound is found once, so no update is applied twice if another thread changes the ids.
  const double traffic = traffic_of(scatter, target, rows);
  const int64_t parts = 4 * thread_count(scatter.call, traffic);
  std::vector<int64_t> starts(parts + 1, rows.end);
  starts[0] = rows.begin;
  for (int64_t part = 1; part < parts; ++part) {
    starts[part] = std::max(starts[part - 1], rows.begin + start_of_run_from(n / parts * part));
  }
  in_parallel_floats(scatter.call, {parts, traffic}, [&](Ranges& ranges) {
    for (Range range; ranges.next(range);) {
      Owner(scatter, indexer, target, combine, true)
          .apply(span_of(target), {starts[range.begin], starts[range.end]});
    }
  });
  indexer.throw_if_bad();
  return true;
}

void fold_in_order(const Scatter& scatter, Indexer& indexer, const View& target, Combine combine,
                   Range rows) {
  const HalfLoops* halves = scatter.half_loops();
  const Range span = span_of(target);
  const int64_t bytes = span.end - span.begin;
  const double row_bytes = scatter.length * target.dtype.size;
  // Short rows in a small result cost no more than reading the index, which threads do not share.
  // For single elements, one thread's fused loop beat two owners at every size, on an EPYC.
  const bool fuses = can_fuse(scatter, combine) && indexer.plain();
  const bool worth_threads =
      !fuses && (row_bytes >= kCacheLine || exceeds_cache(bytes) || scatter.index.batch_dims > 0);
  const double traffic = traffic_of(scatter, target, rows);
  const int threads = thread_count(scatter.call, traffic);
  const bool is_cheap_to_read =
      scatter.updates.is_flat() || scatter.updates.without_repeats(1).size() == 1;
  if (threads > 1 && apply_in_runs(scatter, indexer, target, combine, rows)) return;
  // On a Xeon, routing costs about six times as much as adding single elements in the cache.
  const bool repays_routing =
      (threads > 2 && exceeds_cache(fuses ? bytes / 16 : bytes)) ||
      (threads >= 8 && exceeds_cache(bytes * (scatter.length == 1 ? 8 : 64)));
  if (repays_routing && row_bytes <= kCacheLine && scatter.index.batch_dims == 0 && !halves &&
      is_cheap_to_read && span.begin == 0 &&
      is_c_order(target.axes(scatter.indexed_axes(), target.rank()))) {
    return fold_routed(scatter, indexer, target, combine, bytes, threads, rows);
  }
  const Work work{bytes, worth_threads ? traffic : 0, ceil_div(bytes, threads)};
  in_parallel_floats(scatter.call, work, [&](Ranges& ranges) {
    for (Range range; ranges.next(range);) {
      Owner(scatter, indexer, target, combine, range.end - range.begin == bytes)
          .apply({span.begin + range.begin, span.begin + range.end}, rows);
    }
  });
  indexer.throw_if_bad();
}

// Sums each stretch into a table of its own, and then adds the tables in order.
void sum_stretches(const Scatter& scatter, Indexer& indexer, const View& target, Combine combine,
                   int64_t count) {
  const int64_t rows = indexer.rows(), bytes = target.size() * target.dtype.size;
  const int64_t stride = round_up(bytes, kCacheLine) + kCacheLine;  // Threads share no line.
  const Buffer<char> tables(count * stride);
  const auto stretch = [=](int64_t i) { return Range{rows * i / count, rows * (i + 1) / count}; };
  const auto table = [&](int64_t i) {
    return View(&tables[i * stride], target.dtype, target.shape);
  };
  const double traffic = traffic_of(scatter, target, {0, rows});
  // With only two or four stretches, further threads would have nothing to do.
  if (count < std::min(thread_count(scatter.call, traffic), 8)) {
    fill_zeros(scatter.call, count * stride, tables.data());
    for (int64_t i = 0; i < count; ++i)
      fold_in_order(scatter, indexer, table(i), combine, stretch(i));
  } else {
    in_parallel_floats(scatter.call, {count, traffic}, [&](Ranges& ranges) {
      for (Range range; ranges.next(range);) {
        for (int64_t i = range.begin; i < range.end; ++i) {
          std::memset(&tables[i * stride], 0, bytes);
          Owner(scatter, indexer, table(i), combine, true).apply({0, bytes}, stretch(i));
        }
      }
    });
    indexer.throw_if_bad();
  }
  // Every piece has the same bounds on any threads, so one loop decides which NaN a sum keeps.
  const FoldRow add = combine_for(target.dtype, Reduce::kAdd).row;
  in_parallel_floats(scatter.call, {bytes, (count + 2.0) * bytes, kTile}, [&](Ranges& ranges) {
    for (Range range; ranges.next(range);) {
      for (int64_t at = range.begin; at < range.end; at += kTile) {
        for (int64_t i = 0; i < count; ++i) {
          add(const_cast<char*>(target.data) + at, &tables[i * stride + at],
              std::min(kTile, bytes - at));
        }
      }
    }
  });
}

}  // namespace

void fold_owned(const Scatter& scatter, const View& target) {
  const DType term = scatter.half_loops() ? kFloat32 : scatter.updates.dtype;
  const Combine combine = target.dtype.size > term.size
                              ? widening_sum(target.dtype)
                              : combine_for(target.dtype, scatter.reduce, scatter.isa_for_rows());
  Indexer indexer(target, scatter.index);
  const int64_t stretches = count_stretches(indexer.rows(), scatter.target_rows());
  if (stretches > 1 && scatter.is_segmented && scatter.adds() && !scatter.call.adds_in_order() &&
      scatter.index.batch_dims == 0 && is_c_order(target)) {
    return sum_stretches(scatter, indexer, target, combine, stretches);
  }
  fold_in_order(scatter, indexer, target, combine, {0, indexer.rows()});
}

}  // namespace phi
