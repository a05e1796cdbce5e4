#include "ops/hits.hpp"

namespace phi {
namespace {

// More buckets than this would evict each other's cache lines.
constexpr int kMostDigitBits = 10;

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

// One pass of a radix sort. Each thread counts and then moves an equal part of the hits, so skewed
// keys do not unbalance them.
void sort_by_digit(Call& call, const uint64_t* from, int64_t n, int shift, int bits, uint64_t* to) {
  const double traffic = 32.0 * n;
  const int64_t parts = thread_count(call, traffic), part_size = ceil_div(n, parts);
  const int64_t buckets = int64_t{1} << bits, stride = round_up(buckets, 16);
  Buffer<int64_t> counters(parts * stride);
  const auto digit = [=](uint64_t hit) { return hit >> shift & (buckets - 1); };
  const auto for_parts = [&](auto body) {
    for_ranges(call, {parts, traffic}, [&](Range range) {
      for (int64_t part = range.begin; part < range.end; ++part) {
        int64_t* const own = &counters[part * stride];
        for_hits(from, part * part_size, std::min(n, (part + 1) * part_size),
                 [=](uint64_t hit) { body(own, hit); });
      }
    });
  };
  std::fill_n(counters.data(), parts * stride, 0);
  for_parts([=](int64_t* counts, uint64_t hit) { ++counts[digit(hit)]; });
  for (int64_t bucket = 0, total = 0; bucket < buckets; ++bucket) {
    for (int64_t part = 0; part < parts; ++part) {
      total += std::exchange(counters[part * stride + bucket], total);
    }
  }
  for_parts([=](int64_t* next, uint64_t hit) { to[next[digit(hit)]++] = hit; });
}

}  // namespace

uint64_t* radix_sort(Call& call, uint64_t* words, uint64_t* spare, int64_t n, int shift, int bits) {
  const int most_bits = std::clamp(bit_width(n - 1), 4, kMostDigitBits);
  const int digit_bits = ceil_div(bits, ceil_div(bits, most_bits));
  for (int done = 0; done < bits; done += digit_bits, std::swap(words, spare)) {
    sort_by_digit(call, words, n, shift + done, digit_bits, spare);
  }
  return words;
}

bool SortedHits::fit(const Scatter& scatter) {
  return key_bits(scatter) + bit_width(scatter.update_rows() - 1) < 64;
}

SortedHits::SortedHits(const Scatter& scatter) : shift_(bit_width(scatter.update_rows() - 1)) {
  const int64_t n = scatter.update_rows();
  uint64_t *hits = storage_.reserve(2 * n), *spare = hits + n;
  count_ = list_hits(scatter, shift_, hits);
  hits_ = std::is_sorted(hits, hits + n)
              ? hits
              : radix_sort(scatter.call, hits, spare, n, shift_, key_bits(scatter));
}

}  // namespace phi
