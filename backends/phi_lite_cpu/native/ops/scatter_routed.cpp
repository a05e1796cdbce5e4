// With short rows, reading the whole index would be most of each owner's work. So threads take
// turns: they route stretches of the index, then apply what was routed to their parts.
#include <numeric>

#include "ops/scatter.hpp"

namespace phi {
namespace {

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

}  // namespace

void fold_routed(const Scatter& scatter, Indexer& indexer, const View& target, Combine combine,
                 int64_t bytes, int threads, Range rows) {
  const int64_t row_bytes = scatter.length * target.dtype.size;
  int shift = 0;
  while ((bytes - 1) >> shift >= std::min(4 * threads, Routed::kMostParts)) ++shift;
  const int64_t round = std::min(rows.end - rows.begin, 4 * threads * Routed::kRows);
  Buffer<Routed> routed(ceil_div(round, Routed::kRows));
  for (int64_t first = rows.begin; first < rows.end; first += round) {
    const int64_t n = std::min(round, rows.end - first);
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

}  // namespace phi
