// Keys in a small range. Each thread marks its keys in a bitmap of its own, and the group of a key
// is the number of marks before it in their union.
#include <numeric>

#include "grouping/groups.hpp"

namespace phi {
namespace {

// The most bits for each element, in one bitmap and in those of all threads together.
constexpr int64_t kMostBitsEach = 8, kMostBitsEachInAll = 64;
// A longer bitmap leaves the cache, and may have only one bit for each element. For 2^22 keys on an
// AMD EPYC, 2^24 bits took 0.9 of the time of the sort, and 2^26 twice its time.
constexpr int64_t kLongestSparseBitmap = 1 << 24;
// The most tallies for each element, in all threads together.
constexpr int64_t kMostTalliesEach = 2;
// Up to this range a table holds each key's group, which spares counting bits. On that CPU it made
// a call 2.3 times as fast for a range of 128, and 1.3 times for this one.
constexpr int64_t kLongestDirectTable = 1 << 19;

struct Word {
  uint32_t marks;
  uint32_t before;  // The number of marks in all earlier words.
};

// What a first pass learns of some keys.
struct alignas(64) Survey {
  static constexpr Key kSeen = 4096;

  // Whether `seen` tells all keys apart. They then need no second pass to be marked.
  bool is_exact() const { return bounds.high - bounds.low < kSeen; }

  Bounds bounds;
  bool seen[kSeen] = {};  // By the low bits of a key.
};

// Returns a survey of each part, or none, without reading on, once an offset reaches `limit`.
std::vector<Survey> survey(const View& x, const Parts& parts, Key limit) {
  std::vector<Survey> surveys(parts.count());
  std::atomic<bool> fits{true};
  parts.for_each([&](int64_t part, Range range) {
    Survey& own = surveys[part];
    for_keys(x, range, [&](const Key* keys, int64_t, int64_t n) {
      own.bounds.add(keys, n);
      if (own.is_exact()) {
#pragma GCC unroll 8
        for (int64_t i = 0; i < n; ++i) own.seen[keys[i] % Survey::kSeen] = true;
      }
      if (own.bounds.largest_offset() >= limit) fits = false;
      return fits.load(std::memory_order_relaxed);
    });
  });
  if (!fits) surveys.clear();
  return surveys;
}

class Table {
 public:
  Table(Call& call, const View& x, const Parts& parts, const Bounds& bounds)
      : call_(call),
        x_(x),
        parts_(parts),
        low_(bounds.low),
        shift_(bounds.shift()),
        last_(bounds.largest_offset()),
        word_count_(last_ / 32 + 1),
        words_(word_count_) {}

  // Returns the number of groups.
  int64_t mark(const std::vector<Survey>& surveys) {
    const int64_t stride = round_up(word_count_, 32);  // Threads share no cache line.
    Buffer<uint32_t> bitmaps(parts_.count() * stride);
    parts_.for_each([&](int64_t part, Range range) {
      uint32_t* const bitmap = &bitmaps[part * stride];
      std::fill_n(bitmap, word_count_, 0);
      const auto set = [=](Key offset, uint32_t bit) { bitmap[offset / 32] |= bit << offset % 32; };
      if (const Survey& own = surveys[part]; own.is_exact()) {
        const Key first = (own.bounds.low - low_) >> shift_;
        for (Key offset = first; offset <= (own.bounds.high - low_) >> shift_; ++offset) {
          set(offset, own.seen[(low_ + (offset << shift_)) % Survey::kSeen]);
        }
        return;
      }
      for_keys(x_, range, [&](const Key* keys, int64_t, int64_t n) {
        for_offsets(keys, n, [=](int64_t, Key offset) { set(offset, 1); });
        return true;
      });
    });
    const Parts spans(call_, word_count_, 16 + 4 * parts_.count());
    std::vector<int64_t> before(spans.count() + 1);
    spans.for_each([&, count = parts_.count()](int64_t span, Range range) {
      uint32_t total = 0;
      for (int64_t i = range.begin; i < range.end; ++i) {
        uint32_t marks = 0;
        for (int64_t part = 0; part < count; ++part) marks |= bitmaps[part * stride + i];
        words_[i] = {marks, total};
        total += popcount(marks);
      }
      before[span + 1] = total;
    });
    std::partial_sum(before.begin(), before.end(), before.begin());
    spans.for_each([&](int64_t span, Range range) {
      const uint32_t earlier = before[span];
      for (int64_t i = range.begin; i < range.end; ++i) words_[i].before += earlier;
    });
    return before.back();
  }

  void write_values(const Groups& groups) const {
    for_ranges(call_, {word_count_, 8.0 * word_count_ + 16.0 * groups.count}, [&](Range range) {
      Key keys[kKeyBatch + 32];
      for (int64_t i = range.begin; i < range.end;) {
        const int64_t group = words_[i].before;
        int64_t n = 0;
        for (; i < range.end && n < kKeyBatch; ++i) {
          for (uint32_t marks = words_[i].marks; marks; marks &= marks - 1) {
            keys[n++] = low_ + (static_cast<Key>(32 * i + __builtin_ctz(marks)) << shift_);
          }
        }
        groups.write_values(group, keys, n);
      }
    });
  }

  // Writes the inverse and the tallies.
  void number(const Groups& groups) const {
    const auto counted = [words = words_.data(), last = uint32_t(groups.count - 1)](Key offset) {
      const Word word = words[offset / 32];
      return std::min(word.before + popcount(word.marks & ((1u << offset % 32) - 1)), last);
    };
    if (last_ >= static_cast<Key>(std::min(kLongestDirectTable, parts_.length() / 4))) {
      return number_by(counted, groups);
    }
    Buffer<uint32_t> direct(last_ + 1);
    for (Key offset = 0; offset <= last_; ++offset) direct[offset] = counted(offset);
    number_by([table = direct.data()](Key offset) { return table[offset]; }, groups);
  }

 private:
  // Calls `body(i, offset)` for each of some keys.
  template <class Body>
  PHI_INLINE void for_offsets(const Key* keys, int64_t n, Body body) const {
    const Key low = low_, last = last_;
    const int shift = shift_;
    // A key is out of bounds only if another thread has changed it.
#pragma GCC unroll 4
    for (int64_t i = 0; i < n; ++i) body(i, std::min((keys[i] - low) >> shift, last));
  }

  template <class GroupOf>
  void number_by(GroupOf group_of, const Groups& groups) const {
    const int64_t stride = round_up(groups.count, 16) + 16;
    Buffer<Tally> tallies(groups.wants_tallies() ? parts_.count() * stride : 0);
    parts_.for_each([&](int64_t part, Range range) {
      Tally* const own = groups.wants_tallies() ? &tallies[part * stride] : nullptr;
      if (own) std::fill_n(own, groups.count, Tally{});
      for_keys(x_, range, [&](const Key* keys, int64_t at, int64_t n) {
        uint32_t numbers[kKeyBatch], *const to = numbers;
        for_offsets(keys, n, [=](int64_t i, Key offset) { to[i] = group_of(offset); });
        groups.write_inverse(at, numbers, n);
        if (own) Tally::add(own, numbers, n, at - range.begin);
        return true;
      });
    });
    if (!groups.wants_tallies()) return;
    for_ranges(call_, {groups.count, 16.0 * parts_.count() * groups.count}, [&](Range range) {
      Tally::clear_totals(groups, range, x_.size() - 1);
      for (int64_t part = 0; part < parts_.count(); ++part) {
        const Range positions = parts_.range(part);
        for (int64_t group = range.begin; group < range.end; ++group) {
          tallies[part * stride + group].add_to(groups, group, positions);
        }
      }
    });
  }

  Call& call_;
  const View& x_;
  const Parts& parts_;
  const Key low_;
  const int shift_;
  const Key last_;
  const int64_t word_count_;
  Buffer<Word> words_;
};

}  // namespace

bool group_by_table(Call& call, const View& x, Groups& groups) {
  const int64_t n = x.size();
  const Parts parts(call, n, 16);
  double each = std::min<double>(kMostBitsEach, 1.0 * kMostBitsEachInAll / parts.count());
  if (groups.wants_tallies() && parts.count() > kMostTalliesEach) {
    each = 1.0 * kMostTalliesEach / parts.count();
  }
  // Any bytes fit, and a group's number fits 32 bits.
  const Key limit =
      std::clamp<double>(each * n, 256, std::clamp<int64_t>(n, kLongestSparseBitmap, UINT32_MAX));
  const std::vector<Survey> surveys = survey(x, parts, limit);
  Bounds bounds;
  for (const Survey& one : surveys) bounds.add(one.bounds);
  if (surveys.empty() || bounds.largest_offset() >= limit) return false;
  Table table(call, x, parts, bounds);
  groups.set_count(table.mark(surveys));
  if (groups.write_values) table.write_values(groups);
  if (groups.inverse || groups.wants_tallies()) table.number(groups);
  return true;
}

}  // namespace phi
