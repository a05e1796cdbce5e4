// Any keys. They are split into buckets that fit the cache, and each bucket is sorted by radix.
//
// The splitters come from a sample, so buckets are alike in size however the keys are spread. Only
// keys are moved, with no positions: the split is stable, so a second walk over the elements finds
// the place of each one in its bucket again, and reads its group there.
#include <numeric>

#include "access/runs.hpp"
#include "grouping/groups.hpp"

namespace phi {
namespace {

// On an AMD EPYC, sizes from 2048 to 16384 were equally fast.
constexpr int64_t kBucketSize = 4096;
// There are at most 2 to this power of buckets. For 10 * 2^22 keys on that CPU, 9 took a fifth
// longer and 12 a tenth.
constexpr int kMostLevels = 10;
constexpr int64_t kSamplesEach = 8;
// Up to this many keys that share a digit are left to an insertion sort.
constexpr uint32_t kLongestInsertion = 24;
constexpr int kMostDigitBits = 17;

// The group of an element within its bucket, times two, plus one if it is the group's first.
using Label = uint32_t;

// One thread's stable sort by most significant digit. A digit has about as many values as there are
// keys to sort, and spans just their range, so one pass leaves most keys in place. Keys that share
// a digit lose at least 4 bits of range with each further pass.
class Sorter {
 public:
  struct Item {
    Key key;
    uint32_t position;
  };

  // Returns the sorted items, or null if all keys are equal.
  const Item* sort(const Key* keys, int64_t n) {
    const Bounds bounds = bounds_of(n, [=](int64_t i) { return keys[i]; });
    if (bounds.low == bounds.high) return nullptr;
    require(n <= INT32_MAX, "too many keys fell into one bucket. Work on smaller pieces.");
    Item* const items = items_.reserve(n + 1) + 1;
    items[-1].key = 0;  // It stops the insertion sort.
    distribute(bounds, n, [=](uint32_t i) { return Item{keys[i], i}; }, items);
    while (!crowds_.empty()) {
      const auto [crowd, size] = crowds_.back();
      crowds_.pop_back();
      const Bounds within = bounds_of(size, [crowd = crowd](int64_t i) { return crowd[i].key; });
      if (within.low == within.high) continue;
      const Item* const copy = std::copy_n(crowd, size, spare_.reserve(size)) - size;
      distribute(within, size, [=](uint32_t i) { return copy[i]; }, crowd);
    }
    for (Item* next = items + 1; next < items + n; ++next) {
      if (next[-1].key <= next->key) continue;
      const Item item = *next;
      Item* hole = next;
      for (; hole[-1].key > item.key; --hole) *hole = hole[-1];
      *hole = item;
    }
    return items;
  }

  // Moves the distinct keys to the front in order, and returns their number. `labels` may be null.
  int64_t keep_distinct(Key* keys, int64_t n, Label* labels) {
    const Item* const items = n ? sort(keys, n) : nullptr;
    if (!items) {
      if (labels && n) {
        std::fill_n(labels, n, 0);
        labels[0] = 1;
      }
      return n > 0;
    }
    Key previous = ~items[0].key;
    uint32_t group = -1;
    for (int64_t i = 0; i < n; ++i) {
      const Item item = items[i];
      const bool is_first = item.key != previous;
      group += is_first;
      keys[group] = previous = item.key;
      if (labels) labels[item.position] = 2 * group + is_first;
    }
    return group + 1;
  }

 private:
  template <class Get>
  static Bounds bounds_of(int64_t n, Get key) {
    Bounds bounds;
    for (int64_t i = 0; i < n; ++i) {
      bounds.low = std::min(bounds.low, key(i));
      bounds.high = std::max(bounds.high, key(i));
    }
    return bounds;
  }

  template <class Get>
  void distribute(const Bounds& bounds, uint32_t n, Get item, Item* to) {
    const Key low = bounds.low, span = bounds.high - low;
    const int shift = std::max(bit_width(span) - std::min(bit_width(n) + 1, kMostDigitBits), 0);
    const int64_t digits = (span >> shift) + 1;
    uint32_t* const next = counters_.reserve(digits);
    std::fill_n(next, digits, 0);
    for (uint32_t i = 0; i < n; ++i) ++next[(item(i).key - low) >> shift];
    uint32_t total = 0;
    for (int64_t digit = 0; digit < digits; ++digit) {
      const uint32_t size = std::exchange(next[digit], total);
      if (__builtin_expect(size > kLongestInsertion, 0) && shift)
        crowds_.push_back({to + total, size});
      total += size;
    }
    for (uint32_t i = 0; i < n; ++i) {
      const Item one = item(i);
      to[next[(one.key - low) >> shift]++] = one;
    }
  }

  Buffer<Item> items_, spare_;
  Buffer<uint32_t> counters_;
  std::vector<std::pair<Item*, uint32_t>> crowds_;  // Runs that need another pass.
};

// A binary search tree of splitters. The children of node i are 2i and 2i + 1.
class Splitters {
 public:
  explicit Splitters(const View& x)
      : levels_(std::min(bit_width((x.size() - 1) / kBucketSize), kMostLevels)), tree_(buckets()) {
    if (!levels_) return;
    const int64_t count = kSamplesEach * buckets(), step = x.size() / count;
    Buffer<Key> sample(count);
    for (int64_t i = 0; i < count; ++i) {
      // Even steps could fall in with a period of the keys.
      const int64_t jitter = (i * i * Key{0x9e3779b97f4a7c15} >> 24) % step;
      sample[i] = key_of(x.dtype, x.data + x.offset_of(i * step + jitter));
    }
    Sorter sorter;
    const Sorter::Item* const items = sorter.sort(sample.data(), count);
    const auto quantile = [&](int64_t i) {
      return items ? items[i * kSamplesEach].key : sample[0];
    };
    for (int64_t i = 1; i < buckets(); ++i) {
      // A key that is chosen twice gets a bucket to itself, which then needs no sort.
      const bool is_repeat = i > 1 && quantile(i) == quantile(i - 1) && ~quantile(i);
      tree_[(buckets() + i) >> (__builtin_ctzll(i) + 1)] = quantile(i) + is_repeat;
    }
  }

  int64_t buckets() const { return int64_t{1} << levels_; }

  void classify(const Key* keys, int64_t n, uint16_t* to) const {
    int64_t at = 0;
    for (; at + 8 <= n; at += 8) descend<8>(keys + at, to + at);
    for (; at < n; ++at) descend<1>(keys + at, to + at);
  }

 private:
  // Several searches at once hide the latency of each other's loads.
  template <int Count>
  PHI_INLINE void descend(const Key* keys, uint16_t* to) const {
    const Key* const tree = tree_.data();
    uint64_t nodes[Count];
    std::fill_n(nodes, Count, 1);
    for (int level = 0; level < levels_; ++level) {
#pragma GCC unroll 8
      for (int i = 0; i < Count; ++i) nodes[i] = 2 * nodes[i] + (keys[i] >= tree[nodes[i]]);
    }
    for (int i = 0; i < Count; ++i) to[i] = nodes[i] - buckets();
  }

  const int levels_;
  Buffer<Key> tree_;
};

class SampleSort {
 public:
  SampleSort(Call& call, const View& x, Groups& groups)
      : call_(call),
        x_(x),
        groups_(groups),
        n_(x.size()),
        parts_(call, n_, 64),
        splitters_(x),
        buckets_(splitters_.buckets()),
        bucket_of_(n_),
        places_((parts_.count() + 1) * buckets_),
        first_group_(buckets_ + 1),
        // The inverse is written last, so until then it can hold the keys.
        keys_(groups.inverse ? reinterpret_cast<Key*>(groups.inverse) : key_storage_.reserve(n_)),
        labels_(groups.inverse || groups.wants_tallies() ? label_storage_.reserve(n_) : nullptr) {}

  void split() {
    parts_.for_each([&](int64_t part, Range range) {
      int64_t* const sizes = places_of(part + 1);
      std::fill_n(sizes, buckets_, 0);
      for_keys(x_, range, [&](const Key* keys, int64_t at, int64_t n) {
        uint16_t* const buckets = &bucket_of_[at];
        splitters_.classify(keys, n, buckets);
        for (int64_t i = 0; i < n; ++i) ++sizes[buckets[i]];
        // The next pass writes all over `keys_`. Were its pages fresh then, all threads would fault
        // on each huge one, and each would clear a page.
        keys_[at] = 0;
        return true;
      });
    });
    for (int64_t bucket = 0, total = 0; bucket < buckets_; ++bucket) {
      places_[bucket] = total;
      for (int64_t part = 1; part <= parts_.count(); ++part) {
        total = places_of(part)[bucket] += total;
      }
    }
    parts_.for_each([&](int64_t part, Range range) {
      Buffer<int64_t> copy(buckets_);
      int64_t* const next = std::copy_n(places_of(part), buckets_, copy.data()) - buckets_;
      for_keys(x_, range, [&](const Key* keys, int64_t at, int64_t n) {
        const uint16_t* const buckets = &bucket_of_[at];
        for (int64_t i = 0; i < n; ++i) {
          Key* const place = keys_ + next[buckets[i]]++;
          *place = keys[i];
          prefetch_next_line<1>(place);
        }
        return true;
      });
    });
  }

  // Returns the number of groups.
  int64_t sort_buckets() {
    in_parallel(call_, {buckets_, 64.0 * n_}, [&](Ranges& ranges) {
      Sorter sorter;
      for (Range range; ranges.next(range);) {
        for (int64_t bucket = range.begin; bucket < range.end; ++bucket) {
          const auto [begin, end] = span_of(bucket);
          first_group_[bucket + 1] =
              sorter.keep_distinct(keys_ + begin, end - begin, labels_ ? labels_ + begin : nullptr);
        }
      }
    });
    first_group_[0] = 0;
    return std::partial_sum(&first_group_[0], &first_group_[buckets_] + 1, &first_group_[0])[-1];
  }

  void write_values_and_counts() const {
    for_ranges(call_, {buckets_, 16.0 * n_}, [&](Range range) {
      for (int64_t bucket = range.begin; bucket < range.end; ++bucket) {
        const auto [begin, end] = span_of(bucket);
        const int64_t group = first_group_[bucket], distinct = first_group_[bucket + 1] - group;
        if (groups_.write_values) groups_.write_values(group, keys_ + begin, distinct);
        if (!groups_.wants_counts) continue;
        int64_t* const counts = groups_.counts + group;
        std::fill_n(counts, distinct, distinct == 1 ? end - begin : 0);
        for (int64_t at = begin; distinct > 1 && at < end; ++at) ++counts[labels_[at] / 2];
      }
    });
  }

  void write_inverse_and_first() const {
    parts_.for_each([&](int64_t part, Range range) {
      Buffer<int64_t> copy(buckets_);
      int64_t* const next = std::copy_n(places_of(part), buckets_, copy.data()) - buckets_;
      int64_t *const inverse = groups_.inverse, unused;
      int64_t* const first = groups_.wants_first ? groups_.first : nullptr;
      for (int64_t at = range.begin; at < range.end; ++at) {
        const int bucket = bucket_of_[at];
        const Label* const place = labels_ + next[bucket]++;
        const int64_t group = first_group_[bucket] + *place / 2;
        prefetch_next_line<0>(place);
        if (inverse) inverse[at] = group;
        if (first) *(*place % 2 ? first + group : &unused) = at;
      }
    });
  }

 private:
  // The hardware's own prefetcher cannot follow as many streams as there are buckets.
  template <int IsForWrite>
  PHI_INLINE static void prefetch_next_line(const void* place) {
    const uintptr_t next = reinterpret_cast<uintptr_t>(place) + kCacheLine;
    __builtin_prefetch(reinterpret_cast<const void*>(next), IsForWrite);
  }

  // Where the keys of a part start in each bucket. One past the last part, where each bucket ends.
  int64_t* places_of(int64_t part) const { return &places_[part * buckets_]; }
  Range span_of(int64_t bucket) const {
    return {places_[bucket], places_of(parts_.count())[bucket]};
  }

  Call& call_;
  const View& x_;
  Groups& groups_;
  const int64_t n_;
  const Parts parts_;
  const Splitters splitters_;
  const int64_t buckets_;
  Buffer<uint16_t> bucket_of_;
  Buffer<int64_t> places_, first_group_;
  Buffer<Key> key_storage_;
  Buffer<Label> label_storage_;
  Key* const keys_;
  Label* const labels_;
};

}  // namespace

void group_by_sort(Call& call, const View& x, Groups& groups) {
  SampleSort sort(call, x, groups);
  sort.split();
  groups.set_count(sort.sort_buckets());
  sort.write_values_and_counts();
  if (groups.inverse || groups.wants_first) sort.write_inverse_and_first();
}

}  // namespace phi
