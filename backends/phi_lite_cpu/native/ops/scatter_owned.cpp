// Each thread owns a part of the result and applies, in index order, the updates that fall in it.
// The bits so come out the same at any thread count, with no atomics.
#include <array>
#include <numeric>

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

// Applies the updates whose row, or piece of a row, starts within a range of bytes of `target`.
class Owner {
 public:
  Owner(const Scatter& scatter, Indexer& indexer, const View& target, Combine combine,
        const HalfLoops* halves, bool owns_all)
      : scatter_(scatter),
        indexer_(indexer),
        target_(target),
        row_(target.axes(scatter.indexed_axes(), target.rank()).merged()),
        combine_(combine),
        halves_(halves),
        owns_all_(owns_all),
        resolver_(indexer, false),
        reader_(scatter.updates) {}

  void apply(Range owned) { apply(owned, rows_that_may_hit(owned)); }

  void apply(Range owned, Range rows) {
    const int64_t length = scatter_.length, piece = row_.is_flat() ? kPiece : 1;
    const auto [first, end] = rows;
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
  Range rows_that_may_hit(Range owned) const {
    const int batch_dims = scatter_.index.batch_dims;
    if (batch_dims == 0 || owns_all_) return {0, indexer_.rows()};
    const View batches = target_.axes(0, batch_dims).merged();
    const Range batch = span_of(target_.axes(batch_dims, target_.rank()));
    const int64_t step = batches.strides[0], rows = indexer_.rows_per_batch();
    if (batches.rank() > 1 || step < batch.end - batch.begin) return {0, indexer_.rows()};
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
  const View& target_;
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
                   double traffic) {
  const std::optional<PlainIndex> plain = indexer.plain();
  if (!plain || plain->depth != 1 || scatter.length > kPiece) return false;
  const int64_t rows = indexer.rows();
  const auto id = [data = plain->data, size = plain->element_size](int64_t row) -> int64_t {
    return size == 4 ? load_now<int32_t>(data + 4 * row) : load_now<int64_t>(data + 8 * row);
  };
  const auto ascends = [&](Range range, int64_t step) {
    for (int64_t row = std::max(range.begin, step); row < range.end; row += step) {
      if (id(row) < id(row - step)) return false;
    }
    return true;
  };
  // Different ids that are out of range may name one row.
  if (id(0) < 0 || uint64_t(id(rows - 1)) >= plain->sizes[0]) return false;
  if (!ascends({0, rows}, ceil_div(rows, 32))) return false;
  std::atomic<bool> is_sorted = true;
  for_ranges(scatter.call, {rows, 16.0 * rows}, [&](Range range) {
    if (is_sorted && !ascends(range, 1)) is_sorted = false;
  });
  if (!is_sorted) return false;

  const auto start_of_run_from = [&](int64_t row) {
    if (row == 0) return row;
    const int64_t before = id(row - 1);
    for (int64_t end = rows; row < end;) {
      const int64_t middle = row + (end - row) / 2;
      id(middle) > before ? end = middle : row = middle + 1;
    }
    return row;
  };
  // Each bound is found once, so no update is applied twice if another thread changes the ids.
  const int64_t parts = 4 * thread_count(scatter.call, traffic);
  std::vector<int64_t> starts(parts + 1, rows);
  starts[0] = 0;
  for (int64_t part = 1; part < parts; ++part) {
    starts[part] = std::max(starts[part - 1], start_of_run_from(rows / parts * part));
  }
  in_parallel_floats(scatter.call, {parts, traffic}, [&](Ranges& ranges) {
    for (Range range; ranges.next(range);) {
      Owner(scatter, indexer, target, combine, scatter.half_loops(), true)
          .apply(span_of(target), {starts[range.begin], starts[range.end]});
    }
  });
  indexer.throw_if_bad();
  return true;
}

// A stretch of the index, resolved and sorted by the part of the target that each row falls in.
struct Routed {
  static constexpr int64_t kRows = 8192;
  static constexpr int kMostParts = 128;

  // A part has 2^`shift` bytes.
  void route(Resolver& resolver, int64_t first, int64_t n, int shift) {
    uint16_t next[kMostParts + 2] = {};
    const auto part_of = [=](uint64_t offset) {
      return std::min<uint64_t>(offset >> shift, kMostParts);
    };
    for (int64_t at = 0; at < n; at += kOffsetBatch) {
      const int64_t batch = std::min(kOffsetBatch, n - at);
      if (!resolver.resolve(first + at, batch, first + n)) return;
      resolver.mark_skipped();
      std::copy_n(resolver.offsets, batch, unsorted + at);
    }
    for (int64_t i = 0; i < n; ++i) ++next[part_of(unsorted[i]) + 1];
    std::partial_sum(next, next + kMostParts + 1, next);
    std::copy_n(next, kMostParts + 1, starts);
    for (int64_t i = 0; i < n; ++i) rows[next[part_of(unsorted[i])]++] = i;
    for (int64_t i = 0; i < n; ++i) offsets[i] = unsorted[rows[i]];
  }

  int64_t unsorted[kRows], offsets[kRows];
  uint16_t rows[kRows], starts[kMostParts + 1];
};

// With short rows, reading the whole index would be most of each owner's work. So threads take
// turns: they route stretches of the index, then apply what was routed to their parts.
void apply_routed(const Scatter& scatter, Indexer& indexer, const View& target, Combine combine,
                  int threads) {
  const int64_t bytes = span_of(target).end;
  const int64_t row_bytes = scatter.length * target.dtype.size;
  int shift = 0;
  while ((bytes - 1) >> shift >= std::min(4 * threads, Routed::kMostParts)) ++shift;
  const int64_t round = std::min(indexer.rows(), 4 * threads * Routed::kRows);
  Buffer<Routed> routed(ceil_div(round, Routed::kRows));
  for (int64_t first = 0; first < indexer.rows(); first += round) {
    const int64_t n = std::min(round, indexer.rows() - first);
    const double traffic = n * (2.0 * row_bytes + kCacheLine);
    for_ranges(scatter.call, {n, traffic, Routed::kRows}, [&](Range range) {
      Resolver resolver(indexer, false);
      for (int64_t at = range.begin; at < range.end; at += Routed::kRows) {
        routed[at / Routed::kRows].route(resolver, first + at, std::min(Routed::kRows, n - at),
                                         shift);
      }
    });
    indexer.throw_if_bad();
    in_parallel_floats(scatter.call, {((bytes - 1) >> shift) + 1, traffic}, [&](Ranges& ranges) {
      Reader reader(scatter.updates);
      for (Range parts; ranges.next(parts);) {
        for (int64_t at = 0; at < n; at += Routed::kRows) {
          const Routed& stretch = routed[at / Routed::kRows];
          const int64_t begin = stretch.starts[parts.begin], end = stretch.starts[parts.end];
          const char* updates = reader.read((first + at) * scatter.length,
                                            std::min(Routed::kRows, n - at) * scatter.length);
          combine.hits({const_cast<char*>(target.data), stretch.offsets + begin, updates,
                        stretch.rows + begin, end - begin, row_bytes,
                        scatter.length * scatter.updates.dtype.size, true});
        }
      }
    });
  }
}

}  // namespace

void fold_owned(const Scatter& scatter, const View& target) {
  const HalfLoops* halves = scatter.half_loops();
  const bool widens = target.dtype.size > (halves ? kFloat32 : scatter.updates.dtype).size;
  const Combine combine = widens
                              ? widening_sum(target.dtype)
                              : combine_for(target.dtype, scatter.reduce, scatter.isa_for_rows());
  Indexer indexer(target, scatter.index);
  const Range span = span_of(target);
  const int64_t bytes = span.end - span.begin;
  const double row_bytes = scatter.length * target.dtype.size;
  // Short rows in a small result cost no more than reading the index, which threads do not share.
  // For single elements, one thread's fused loop beat two owners at every size, on an EPYC.
  const bool fuses = can_fuse(scatter, combine) && indexer.plain();
  const bool worth_threads =
      !fuses && (row_bytes >= kCacheLine || exceeds_cache(bytes) || scatter.index.batch_dims > 0);
  const double traffic = indexer.rows() * (2 * row_bytes + kCacheLine);
  const int threads = thread_count(scatter.call, traffic);
  const bool is_cheap_to_read =
      scatter.updates.is_flat() || scatter.updates.without_repeats(1).size() == 1;
  if (threads > 1 && apply_in_runs(scatter, indexer, target, combine, traffic)) return;
  // On a Xeon, routing costs about six times as much as adding single elements in the cache.
  const bool repays_routing =
      (threads > 2 && exceeds_cache(fuses ? bytes / 16 : bytes)) ||
      (threads >= 8 && exceeds_cache(bytes * (scatter.length == 1 ? 8 : 64)));
  if (repays_routing && row_bytes <= kCacheLine && scatter.index.batch_dims == 0 && !halves &&
      is_cheap_to_read && span.begin == 0 &&
      is_c_order(target.axes(scatter.indexed_axes(), target.rank()))) {
    return apply_routed(scatter, indexer, target, combine, threads);
  }
  const Work work{bytes, worth_threads ? traffic : 0, ceil_div(bytes, threads)};
  in_parallel_floats(scatter.call, work, [&](Ranges& ranges) {
    for (Range range; ranges.next(range);) {
      Owner(scatter, indexer, target, combine, halves, range.end - range.begin == bytes)
          .apply({span.begin + range.begin, span.begin + range.end});
    }
  });
  indexer.throw_if_bad();
}

}  // namespace phi
