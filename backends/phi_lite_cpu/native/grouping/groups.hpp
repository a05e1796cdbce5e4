// Sorts elements, or rows, into groups of equal ones. Groups are numbered in the order of their
// keys.
//
// Another thread may write to the input meanwhile. The results then mean little, but each position
// and number in them is in range.
#pragma once

#include <functional>

#include "access/stream.hpp"
#include "grouping/keys.hpp"

namespace phi {

struct Groups {
  // What the caller sets.

  // Receives the group of each element, or is null.
  int64_t* inverse = nullptr;
  bool wants_first = false, wants_counts = false;
  // Is called once, on the caller's thread, when `count` is known. It sets the pointers below.
  std::function<void(Groups&)> allocate;
  // If it is set, any thread calls it after that with the keys of `n` groups from `group` on.
  std::function<void(int64_t group, const Key* keys, int64_t n)> write_values;

  int64_t count = 0;
  char* values = nullptr;
  // Receive the first position and the size of each group, if they are wanted.
  int64_t *first = nullptr, *counts = nullptr;

  bool wants_tallies() const { return wants_first || wants_counts; }

  void set_count(int64_t found) {
    count = found;
    allocate(*this);
  }

  void write_inverse(int64_t position, const uint32_t* numbers, int64_t n) const {
    if (!inverse) return;
    prefetch_next_page(reinterpret_cast<char*>(inverse + position), n * sizeof *inverse);
    std::copy_n(numbers, n, inverse + position);
  }
};

// These take a merged view that is not empty. The first two may find that the keys do not suit
// them. They then return false, before any call of `allocate`.
bool group_by_table(Call& call, const View& x, Groups& groups);
bool group_by_hash(Call& call, const View& x, Groups& groups);
void group_by_sort(Call& call, const View& x, Groups& groups);

inline void group(Call& call, const View& x, Groups& groups) {
  if (!group_by_table(call, x, groups) && !group_by_hash(call, x, groups)) {
    group_by_sort(call, x, groups);
  }
}

// Groups the slices of `x` along axis 0, which is not empty, and copies one of each to `values`.
void group_rows(Call& call, const View& x, Groups& groups);

// Equal parts of a range, one for each thread, for passes that keep state from one to the next.
class Parts {
 public:
  Parts(Call& call, int64_t size, double bytes_each)
      : call_(call),
        size_(size),
        bytes_(bytes_each * size),
        // A position within a part fits 32 bits.
        length_(std::min<int64_t>(ceil_div(size, thread_count(call, bytes_)), INT32_MAX)) {}

  int64_t count() const { return ceil_div(size_, length_); }
  int64_t length() const { return length_; }
  Range range(int64_t part) const {
    return {part * length_, std::min(size_, (part + 1) * length_)};
  }

  // Calls `body(part, range)` for each part.
  template <class Body>
  void for_each(Body body) const {
    for_ranges(call_, {count(), bytes_}, [&](Range some) {
      for (int64_t part = some.begin; part < some.end; ++part) body(part, range(part));
    });
  }

 private:
  Call& call_;
  int64_t size_;
  double bytes_;
  int64_t length_;
};

// How often a group occurs in one part, and where it first does. It starts as zero.
class Tally {
 public:
  // Counts `n` elements from `offset` on in their part, each in the tally that `numbers` names.
  static void add(Tally* tallies, const uint32_t* numbers, int64_t n, uint64_t offset) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < n; ++i) {
      uint64_t& word = tallies[numbers[i]].word_;
      word = (word ? word : (offset + i) << 32) + 1;
    }
  }

  // Adds this to the totals of a group, which `clear_totals` has reset.
  void add_to(const Groups& groups, int64_t group, Range part) const {
    if (groups.wants_counts) groups.counts[group] += static_cast<uint32_t>(word_);
    if (groups.wants_first) {
      const int64_t first = word_ ? part.begin + (word_ >> 32) : INT64_MAX;
      groups.first[group] = std::min(groups.first[group], first);
    }
  }

  static void clear_totals(const Groups& groups, Range range, int64_t last_position) {
    const int64_t n = range.end - range.begin;
    if (groups.wants_counts) std::fill_n(groups.counts + range.begin, n, 0);
    if (groups.wants_first) std::fill_n(groups.first + range.begin, n, last_position);
  }

 private:
  uint64_t word_;
};

}  // namespace phi
