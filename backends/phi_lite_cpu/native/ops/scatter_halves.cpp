// scatter_nd's sums of 16-bit floats.
#include <numeric>

#include "ops/scatter.hpp"

namespace phi {
namespace {

constexpr DType kFloat32{Kind::kFloat, 4};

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
    resolver.mark_skipped();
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

void add_halves(const Scatter& scatter, char* out) {
  const Isa& isa = scatter.call.isa;
  const HalfLoops& halves = scatter.x.dtype.kind == Kind::kFloat ? isa.float16 : isa.bfloat16;
  // Sorting one update costs about as much as widening and narrowing 32 elements.
  const int64_t rows = scatter.updates.size() / scatter.length;
  const bool sorts = rows < scatter.x.size() / 32 || scatter.length >= 64;
  (sorts ? add_halves_sorted : add_halves_widened)(scatter, halves, out);
}

}  // namespace phi
