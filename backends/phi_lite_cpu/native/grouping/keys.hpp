// Each element as an unsigned key of 64 bits, so that grouping is written once for all dtypes.
//
// Keys are ordered as their elements are. Both zeros have one key, and so have all true bytes, and
// all NaNs, whose key is the largest.
#pragma once

#include "access/reader.hpp"
#include "core/bits.hpp"
#include "threads/parallel.hpp"

namespace phi {

using Key = uint64_t;
constexpr DType kKeyType{Kind::kUnsigned, 8};

// Keys are made and used this many at a time, which keeps them in the nearest cache.
constexpr int64_t kKeyBatch = 256;

// Writes the keys of `n` elements that lie `stride` bytes apart.
void to_keys(DType dtype, const char* from, int64_t stride, int64_t n, Key* to);

// The reverse: writes an element that has each key.
void from_keys(DType dtype, const Key* from, int64_t n, char* to, int64_t stride);

// The keys that elements with different bits share.
std::vector<Key> shared_keys(DType dtype);

inline Key key_of(DType dtype, const char* element) {
  Key key;
  to_keys(dtype, element, 0, 1, &key);
  return key;
}

// Calls `body(keys, position, n)` on each batch of a range of a merged view, while it returns true.
// Returns whether it always did. The keys are a copy, which no other thread can change.
template <class Body>
bool for_keys(const View& x, Range range, Body body) {
  Reader reader(x);
  reader.expect_reads_until(range.end);
  Key keys[kKeyBatch];
  for (int64_t at = range.begin; at < range.end; at += kKeyBatch) {
    const int64_t n = std::min(kKeyBatch, range.end - at);
    to_keys(x.dtype, reader.read(at, n), x.dtype.size, n, keys);
    if (!body(keys, at, n)) return false;
  }
  return true;
}

// The range of some keys. Their offsets, `(key - low) >> shift()`, are in the same order as they.
struct Bounds {
  void add(const Key* keys, int64_t n);
  void add(const Bounds& other);

  // The number of low bits that are zero in every key, as in whole numbers that are floats.
  int shift() const { return __builtin_ctzll(any_bits | Key{1} << 63); }
  Key largest_offset() const { return (high - low) >> shift(); }

  Key low = ~Key{0}, high = 0, any_bits = 0;
};

}  // namespace phi
