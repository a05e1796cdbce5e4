#include "ops/combine.hpp"

#include "access/runs.hpp"

namespace phi {
namespace {

struct Add {
  template <class T>
  static T apply(T old, T update) {
    return old + update;
  }
};

template <bool kMax>
struct Extreme {
  template <class T>
  static T apply(T old, T update) {
    // A NaN in `old` fails the comparison and so stays.
    return (kMax ? update > old : update < old) | (update != update) ? update : old;
  }
};

template <bool kMax>
struct BoolExtreme {
  static uint8_t apply(uint8_t old, uint8_t update) {
    return kMax ? (old | update) != 0 : (old != 0) & (update != 0);
  }
};

// Compares 16-bit floats by their bits; a magnitude past `kInfinity` is NaN.
template <bool kMax, int16_t kInfinity>
struct HalfExtreme {
  static int16_t rank(int16_t bits) {
    const int16_t magnitude = bits & 0x7fff, ordered = magnitude ^ bits >> 15;
    return magnitude > kInfinity ? INT16_MAX : kMax ? ordered : static_cast<int16_t>(~ordered);
  }
  static int16_t apply(int16_t old, int16_t update) {
    return rank(update) > rank(old) ? update : old;
  }
};

template <class Body>
PHI_INLINE void for_rows(const Hits hits, Body body) {
  constexpr int64_t kAhead = 4;
  for (int64_t i = 0; i < hits.count; ++i) {
    if (hits.row_bytes > kCacheLine && i + kAhead < hits.count) {
      prefetch_run(hits.target + hits.offsets[i + kAhead], hits.row_bytes);
      prefetch_run(hits.updates + hits.rows[i + kAhead] * hits.row_bytes, hits.row_bytes);
    }
    body(hits.target + hits.offsets[i], hits.updates + hits.rows[i] * hits.row_bytes);
  }
}

void set(const Hits& hits) {
  with_run_copy(hits.row_bytes, [&](auto copy) { for_rows(hits, copy); });
}

template <class T, class Rule>
void fold(const Hits& hits) {
  const auto fold_one = [](char* cell, const char* update) {
    store<T>(cell, Rule::apply(load<T>(cell), load<T>(update)));
  };
  if (hits.row_bytes == sizeof(T)) {
    return for_rows({hits.target, hits.offsets, hits.updates, hits.rows, hits.count, sizeof(T)},
                    fold_one);
  }
  for_rows(hits, [=, bytes = hits.row_bytes](char* __restrict row, const char* __restrict update) {
    for (int64_t at = 0; at < bytes; at += sizeof(T)) fold_one(row + at, update + at);
  });
}

// Unsigned integers wrap, and their bits serve for the signed ones.
Combine add_for(DType dtype) {
  require(dtype.kind != Kind::kBool, "reduce=\"add\" is not defined for bool.");
  if (dtype.kind == Kind::kComplex) dtype = {Kind::kFloat, dtype.size / 2};
  if (dtype.kind == Kind::kFloat) return dtype.size == 4 ? fold<float, Add> : fold<double, Add>;
  Combine combine;
  with_size(dtype.size, [&](auto size) { combine = fold<Bits<size>, Add>; });
  return combine;
}

template <bool kMax>
Combine extreme_for(DType dtype) {
  require(dtype.kind != Kind::kComplex, "complex numbers have no minimum or maximum.");
  if (dtype.kind == Kind::kBool) return fold<uint8_t, BoolExtreme<kMax>>;
  if (dtype.kind == Kind::kBfloat) return fold<int16_t, HalfExtreme<kMax, 0x7f80>>;
  if (dtype.kind == Kind::kFloat) {
    if (dtype.size == 2) return fold<int16_t, HalfExtreme<kMax, 0x7c00>>;
    return dtype.size == 4 ? fold<float, Extreme<kMax>> : fold<double, Extreme<kMax>>;
  }
  Combine combine;
  with_size(dtype.size, [&](auto size) {
    combine = dtype.kind == Kind::kSigned ? fold<std::make_signed_t<Bits<size>>, Extreme<kMax>>
                                          : fold<Bits<size>, Extreme<kMax>>;
  });
  return combine;
}

}  // namespace

Combine combine_for(DType dtype, Reduce reduce) {
  if (reduce == Reduce::kSet) return set;
  if (reduce == Reduce::kAdd) return add_for(dtype);
  return reduce == Reduce::kMax ? extreme_for<true>(dtype) : extreme_for<false>(dtype);
}

}  // namespace phi
