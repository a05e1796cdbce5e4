#include "ops/bucket_sort.hpp"

#include <numeric>

#include "access/runs.hpp"
#include "core/bits.hpp"

namespace phi {
namespace {

// A bucket of 2^13 words stays in the cache. On an AMD EPYC, a pass into 1,024 or more buckets was
// slower than one into 128 to 512.
constexpr int kBucketBits = 13, kMostTopBits = 9;
// In a radix sort, more buckets than this would evict each other's cache lines.
constexpr int kMostDigitBits = 10;

// Calls `body(word)` for each word of a range. Loads come in groups, so that they do not wait for
// the addresses of the stores between them.
template <class Body>
PHI_INLINE void for_each(const uint64_t* words, int64_t at, int64_t end, Body body) {
  constexpr int kGroup = 8;
  for (; at + kGroup <= end; at += kGroup) {
    uint64_t group[kGroup];
    for (int i = 0; i < kGroup; ++i) group[i] = load_now<uint64_t>(words + at + i);
    for (int i = 0; i < kGroup; ++i) body(group[i]);
  }
  for (; at < end; ++at) body(words[at]);
}

// One pass of a radix sort. Each thread counts and then moves an equal part of the words, so skewed
// keys do not unbalance them.
void sort_by_digit(Call& call, const uint64_t* from, int64_t n, int shift, int bits, uint64_t* to) {
  const double traffic = 32.0 * n;
  const int64_t parts = thread_count(call, traffic), part_size = ceil_div(n, parts);
  const int64_t buckets = int64_t{1} << bits, stride = round_up(buckets, 16);
  Buffer<int64_t> counters(parts * stride);
  const auto digit = [=](uint64_t word) { return word >> shift & (buckets - 1); };
  const auto for_parts = [&](auto body) {
    for_ranges(call, {parts, traffic}, [&](Range range) {
      for (int64_t part = range.begin; part < range.end; ++part) {
        int64_t* const own = &counters[part * stride];
        for_each(from, part * part_size, std::min(n, (part + 1) * part_size),
                 [=](uint64_t word) { body(own, word); });
      }
    });
  };
  std::fill_n(counters.data(), parts * stride, 0);
  for_parts([=](int64_t* counts, uint64_t word) { ++counts[digit(word)]; });
  for (int64_t bucket = 0, total = 0; bucket < buckets; ++bucket) {
    for (int64_t part = 0; part < parts; ++part) {
      total += std::exchange(counters[part * stride + bucket], total);
    }
  }
  for_parts([=](int64_t* next, uint64_t word) { to[next[digit(word)]++] = word; });
}

// For sparse keys. Returns `words` or `spare`, whichever holds the result.
uint64_t* radix_sort(Call& call, uint64_t* words, uint64_t* spare, int64_t n, int shift, int bits) {
  const int most_bits = std::clamp(bit_width(n - 1), 4, kMostDigitBits);
  const int digit_bits = ceil_div(bits, ceil_div(bits, most_bits));
  for (int done = 0; done < bits; done += digit_bits, std::swap(words, spare)) {
    sort_by_digit(call, words, n, shift + done, digit_bits, spare);
  }
  return words;
}

}  // namespace

BucketSort::BucketSort(uint64_t* words, uint64_t* spare, int64_t n, int shift, int bits)
    : words_(words),
      spare_(spare),
      n_(n),
      chunks_(ceil_div(n, kChunk)),
      shift_(shift),
      top_bits_(chunks_ > 2 ? std::min({bit_width(n >> kBucketBits), kMostTopBits, bits}) : 0),
      low_bits_(bits - top_bits_),
      buckets_(int64_t{1} << top_bits_),
      is_sparse_(bits > bit_width(n) + 1 || low_bits_ > 16),
      bounds_(chunks_ * (buckets_ + 1)) {
  for (int64_t chunk = 0; chunk < chunks_; ++chunk) bounds(chunk)[buckets_] = 0;
}

void BucketSort::split(int64_t chunk, int64_t own_chunk) {
  uint16_t* const starts = bounds(chunk);
  if (is_sparse_ || starts[buckets_]) return;
  uint64_t *const words = words_ + chunk * kChunk, *const scratch = spare_ + own_chunk * kChunk;
  const int n = std::min(kChunk, n_ - chunk * kChunk), shift = shift_ + low_bits_;
  starts[0] = 0;
  starts[buckets_] = n;
  if (buckets_ == 1) return;
  uint32_t next[1 << kMostTopBits] = {};
  std::copy_n(words, n, scratch);
  for_each(scratch, 0, n, [&](uint64_t word) { ++next[word >> shift]; });
  std::exclusive_scan(next, next + buckets_, next, 0);
  std::copy_n(next, buckets_, starts);
  for_each(scratch, 0, n, [&](uint64_t word) { words[next[word >> shift]++] = word; });
}

// Calls `body(word, low bits)`. With a `destination`, it prefetches that and the words.
template <class Body>
PHI_INLINE void BucketSort::for_words(const Task& task, const uint64_t* destination,
                                      Body body) const {
  constexpr int kPerLine = kCacheLine / sizeof(uint64_t), kAhead = 2;
  const uint64_t mask = (uint64_t{1} << low_bits_) - 1;
  const int shift = shift_;
  for (int64_t chunk = task.first_chunk; chunk < task.end_chunk; ++chunk) {
    if (destination && chunk + kAhead < task.end_chunk) {
      const uint16_t* later = bounds(chunk + kAhead) + task.bucket;
      for (int at = later[0]; at < std::min<int>(later[1], later[0] + 256); at += kPerLine) {
        __builtin_prefetch(words_ + (chunk + kAhead) * kChunk + at);
        __builtin_prefetch(destination + (at - later[0]), 1);
      }
    }
    const uint16_t* piece = bounds(chunk) + task.bucket;
    if (destination) destination += piece[1] - piece[0];
    for_each(words_ + chunk * kChunk, piece[0], piece[1],
             [=](uint64_t word) { body(word, word >> shift & mask); });
  }
}

void BucketSort::count(const Task& task, int64_t* counts) const {
  std::fill_n(counts, int64_t{1} << low_bits_, 0);
  for_words(task, spare_ + task.start, [=](uint64_t, uint64_t low) { ++counts[low]; });
}

// Turns the counts of one bucket's tasks into the position of their first word with each key.
void BucketSort::place(const Task* first, const Task* end) const {
  for (int64_t low = 0, total = first->start, keys = int64_t{1} << low_bits_; low < keys; ++low) {
    for (const Task* task = first; task < end; ++task) {
      total += std::exchange(task->counts[low], total);
    }
  }
}

uint64_t* BucketSort::finish(Call& call) {
  if (is_sparse_) return radix_sort(call, words_, spare_, n_, shift_, top_bits_ + low_bits_);
  std::vector<int64_t> unsplit;
  for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
    if (!bounds(chunk)[buckets_]) unsplit.push_back(chunk);
  }
  const int64_t late = unsplit.size(), keys = int64_t{1} << low_bits_;
  for_ranges(call, {late, 16.0 * late * kChunk}, [&](Range range) {
    for (int64_t i = range.begin; i < range.end; ++i) split(unsplit[i], unsplit[range.begin]);
  });

  // A bucket with much of the words is cut into several tasks, which must count first.
  const double traffic = 16.0 * n_;
  const int threads = thread_count(call, traffic);
  const int64_t longest = threads > 1 ? std::max(n_ / (2 * threads), 2 * keys) : n_;
  std::vector<Task> tasks;
  std::vector<Task*> shared;
  for (int64_t bucket = 0, total = 0; bucket < buckets_; ++bucket) {
    tasks.push_back({bucket, 0, chunks_, total, nullptr});
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      if (total - tasks.back().start > longest) {
        tasks.back().end_chunk = chunk;
        tasks.push_back({bucket, chunk, chunks_, total, nullptr});
      }
      total += bounds(chunk)[bucket + 1] - bounds(chunk)[bucket];
    }
  }
  for (Task& task : tasks) {
    if (task.end_chunk - task.first_chunk < chunks_) shared.push_back(&task);
  }
  const int64_t sharing = shared.size();
  const Buffer<int64_t> shared_counts(sharing * keys);
  for_ranges(call, {sharing, 8.0 * sharing * longest}, [&](Range range) {
    for (int64_t i = range.begin; i < range.end; ++i) {
      count(*shared[i], shared[i]->counts = &shared_counts[i * keys]);
    }
  });
  const Task* first = nullptr;
  for (const Task* task : shared) {
    if (task->first_chunk == 0) first = task;
    if (task->end_chunk == chunks_) place(first, task + 1);
  }

  in_parallel(call, {n_, traffic}, [&](Ranges& ranges) {
    const Buffer<int64_t> own_counts(keys);
    const auto from = [&](int64_t at) {
      return std::partition_point(tasks.begin(), tasks.end(),
                                  [=](const Task& task) { return task.start < at; });
    };
    for (Range range; ranges.next(range);) {
      for (auto next = from(range.begin), end = from(range.end); next < end; ++next) {
        Task task = *next;
        if (!task.counts) {
          count(task, task.counts = own_counts.data());
          place(&task, &task + 1);
        }
        for_words(task, nullptr, [to = spare_, at = task.counts](uint64_t word, uint64_t low) {
          to[at[low]++] = word;
        });
      }
    }
  });
  return spare_;
}

}  // namespace phi
