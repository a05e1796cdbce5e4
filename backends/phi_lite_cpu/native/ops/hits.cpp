#include "ops/hits.hpp"

#include "ops/bucket_sort.hpp"

namespace phi {
namespace {

// Skipped rows get the target row after the last, and so sort to the end.
int key_bits(const Scatter& scatter) {
  return bit_width(scatter.target_rows() - (scatter.index.mode != Mode::kFill));
}

// Returns the number of rows that are not skipped.
int64_t list_hits(const Scatter& scatter, int shift, uint64_t* hits) {
  const View numbering = scatter.row_numbers();
  const uint64_t past_last = scatter.target_rows();
  Indexer indexer(numbering, scatter.index);
  std::atomic<int64_t> count{indexer.rows()};
  in_parallel(scatter.call, {indexer.rows(), 24.0 * indexer.rows()}, [&](Ranges& ranges) {
    Resolver resolver(indexer, false);
    int64_t skipped = 0;
    for (Range range; ranges.next(range);) {
      for (int64_t at = range.begin; at < range.end; at += kOffsetBatch) {
        const int64_t n = std::min(kOffsetBatch, range.end - at);
        if (!resolver.resolve(at, n, range.end)) break;
        for (int64_t i = 0; i < resolver.n_skipped; ++i) {
          resolver.offsets[resolver.skipped[i]] = past_last;
        }
        skipped += resolver.n_skipped;
        for (int64_t i = 0; i < n; ++i) {
          hits[at + i] = static_cast<uint64_t>(resolver.offsets[i]) << shift | (at + i);
        }
      }
    }
    count -= skipped;
  });
  indexer.throw_if_bad();
  return count;
}

}  // namespace

bool SortedHits::fit(const Scatter& scatter) {
  return key_bits(scatter) + bit_width(scatter.update_rows() - 1) < 64;
}

SortedHits::SortedHits(const Scatter& scatter) : shift_(bit_width(scatter.update_rows() - 1)) {
  const int64_t n = scatter.update_rows();
  uint64_t *hits = storage_.reserve(2 * n), *spare = hits + n;
  count_ = list_hits(scatter, shift_, hits);
  hits_ = std::is_sorted(hits, hits + n)
              ? hits
              : BucketSort(hits, spare, n, shift_, key_bits(scatter)).finish(scatter.call);
}

}  // namespace phi
