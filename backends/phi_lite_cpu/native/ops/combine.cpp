#include "ops/combine.hpp"

#include "access/runs.hpp"

namespace phi {
namespace {

struct Replace {
  template <class T>
  static T apply(T, T update) {
    return update;
  }
};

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
    const bool wins = (kMax ? update > old : update < old) | (update != update);
    return wins ? update : old;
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

constexpr int64_t kShortRowsAhead = 32;

template <class Body>
PHI_INLINE void for_rows(const Hits hits, Body body) {
  const int64_t ahead = hits.row_bytes > kCacheLine ? 4 : kShortRowsAhead;
  for (int64_t i = 0, fetched = hits.prefetch ? 0 : hits.count; i < hits.count; ++i) {
    for (; fetched < std::min(hits.count, i + ahead); ++fetched) {
      prefetch_run(hits.target + hits.offsets[fetched], hits.row_bytes);
      prefetch_run(hits.updates + hits.rows[fetched] * hits.update_stride, hits.update_stride);
    }
    body(hits.target + hits.offsets[i], hits.updates + hits.rows[i] * hits.update_stride);
  }
}

template <class T, class Rule, class Update>
PHI_INLINE void fold_elements(char* __restrict row, const char* __restrict update, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += sizeof(T), update += sizeof(Update)) {
    store<T>(row + at, Rule::apply(load<T>(row + at), T(load<Update>(update))));
  }
}

// Which of two NaNs a sum keeps depends on how its loop was compiled, and the thread count must
// not change the bits. So rows have one loop, never inlined, and a cell keeps the NaN that it has.
template <class T, class Rule, class Update>
__attribute__((noinline)) void fold_row(char* row, const char* update, int64_t bytes) {
  fold_elements<T, Rule, Update>(row, update, bytes);
}

#ifdef __x86_64__
template <class T, class Rule>
__attribute__((noinline, target("avx2"))) void fold_row_avx2(char* row, const char* update,
                                                             int64_t bytes) {
  fold_elements<T, Rule, T>(row, update, bytes);
}
#endif

template <class T, class Rule, class Update>
PHI_INLINE void fold_cell(char* cell, const char* update) {
  const T old = load<T>(cell);
  if (__builtin_expect(old == old, 1)) store<T>(cell, Rule::apply(old, T(load<Update>(update))));
}

// Addresses are loaded in groups, so that these loads do not wait for the stores between them.
template <class T, class Rule, class Update>
void fold_cells(const Hits hits) {
  constexpr int kGroup = 4;
  int64_t i = 0;
  for (int64_t fetched = hits.prefetch ? 0 : hits.count; i + kGroup <= hits.count; i += kGroup) {
    for (; fetched < std::min(hits.count, i + kShortRowsAhead); ++fetched) {
      __builtin_prefetch(hits.target + hits.offsets[fetched], 1);
    }
    char* cells[kGroup];
    for (int j = 0; j < kGroup; ++j)
      cells[j] = hits.target + load_now<int64_t>(hits.offsets + i + j);
    for (int j = 0; j < kGroup; ++j) {
      fold_cell<T, Rule, Update>(cells[j], hits.updates + hits.rows[i + j] * hits.update_stride);
    }
  }
  for (; i < hits.count; ++i) {
    fold_cell<T, Rule, Update>(hits.target + hits.offsets[i],
                               hits.updates + hits.rows[i] * hits.update_stride);
  }
}

template <class T, class Rule, class Update, FoldRow kFoldRow>
void fold(const Hits& hits) {
  if (hits.row_bytes == sizeof(T)) return fold_cells<T, Rule, Update>(hits);
  if constexpr (std::is_same_v<Rule, Replace>) {
    with_run_copy(hits.row_bytes, [&](auto copy) { for_rows(hits, copy); });
  } else if (hits.row_bytes == 3 * sizeof(T)) {
    // Points in space are common, and a call for each would take as long as its work.
    for_rows(hits, [](char* row, const char* update) {
      for (int i = 0; i < 3; ++i)
        fold_cell<T, Rule, Update>(row + i * sizeof(T), update + i * sizeof(Update));
    });
  } else {
    for_rows(hits, [bytes = hits.row_bytes](char* row, const char* update) {
      kFoldRow(row, update, bytes);
    });
  }
}

// Whether the next rows name the same element about ten times in turn, or more.
bool has_long_runs(const PlainIndex& index, int64_t first, int64_t end) {
  constexpr int kSample = 64;
  if (index.depth > 1 || end - first < 4 * kSample) return false;
  int64_t last = 0, changes = 0;
  index.visit_at_depth<1>(first, first + kSample, [&](int64_t, int64_t offset) {
    changes += offset != std::exchange(last, offset);
  });
  return changes <= kSample / 8;
}

// Keeps an element in a register while it repeats. Through memory, each update would wait for the
// store of the one before, which took five times as long on an AMD EPYC.
template <class T, class Rule, class Update>
int64_t fold_runs(const PlainIndex& index, int64_t first, int64_t end, char* target,
                  const char* updates) {
  T value{};
  char unused[sizeof value], *cell = unused;
  first = index.visit_at_depth<1>(first, end, [&](int64_t row, int64_t offset) {
    if (target + offset != cell) {
      store(cell, value);
      value = load<T>(cell = target + offset);
    }
    if (__builtin_expect(value == value, 1)) {
      value = Rule::apply(value, T(load<Update>(updates + row * sizeof(Update))));
    }
  });
  store(cell, value);
  return first;
}

template <class T, class Rule, class Update>
int64_t fold_plainly(const PlainIndex& index, int64_t first, int64_t end, char* target,
                     const char* updates, bool prefetch) {
  end = std::min(end, first + (1 << 16));  // The order of the index may change along the way.
  if (has_long_runs(index, first, end)) {
    return fold_runs<T, Rule, Update>(index, first, end, target, updates);
  }
  const auto fold = [=](int64_t row, int64_t offset) {
    fold_cell<T, Rule, Update>(target + offset, updates + row * sizeof(Update));
  };
  if (!prefetch) return index.visit(first, end, fold);
  return index.visit<kShortRowsAhead>(first, end, fold, target);
}

template <class T, class Rule, class Update = T, FoldRow kFoldRow = fold_row<T, Rule, Update>>
constexpr Combine kCombine{kFoldRow, fold<T, Rule, Update, kFoldRow>,
                           fold_plainly<T, Rule, Update>};

template <class Rule>
Combine on_floats(int size, [[maybe_unused]] bool uses_avx2) {
#ifdef __x86_64__
  if (uses_avx2 && size == 4) return kCombine<float, Rule, float, fold_row_avx2<float, Rule>>;
#endif
  return size == 4 ? kCombine<float, Rule> : kCombine<double, Rule>;
}

template <class Rule>
Combine on_bits(int size) {
  Combine combine{};
  with_size(size, [&](auto constant) { combine = kCombine<Bits<constant>, Rule>; });
  return combine;
}

// Unsigned integers wrap, and their bits serve for the signed ones.
Combine add_for(DType dtype, bool uses_avx2) {
  require(dtype.kind != Kind::kBool, "reduce=\"add\" is not defined for bool.");
  if (dtype.kind != Kind::kFloat && dtype.kind != Kind::kComplex) return on_bits<Add>(dtype.size);
  const int part = dtype.kind == Kind::kComplex ? dtype.size / 2 : dtype.size;
  return on_floats<Add>(part, uses_avx2);
}

template <bool kMax>
Combine extreme_for(DType dtype, bool uses_avx2) {
  using Rule = Extreme<kMax>;
  require(dtype.kind != Kind::kComplex, "complex numbers have no minimum or maximum.");
  if (dtype.kind == Kind::kBool) return kCombine<uint8_t, BoolExtreme<kMax>>;
  if (dtype.kind == Kind::kUnsigned) return on_bits<Rule>(dtype.size);
  if (dtype.kind == Kind::kBfloat) return kCombine<int16_t, HalfExtreme<kMax, 0x7f80>>;
  if (dtype.kind == Kind::kFloat) {
    if (dtype.size == 2) return kCombine<int16_t, HalfExtreme<kMax, 0x7c00>>;
    return on_floats<Rule>(dtype.size, uses_avx2);
  }
  Combine combine{};
  with_size(dtype.size,
            [&](auto size) { combine = kCombine<std::make_signed_t<Bits<size>>, Rule>; });
  return combine;
}

}  // namespace

Combine combine_for(DType dtype, Reduce reduce, const Isa& isa) {
  const bool uses_avx2 = &isa != &kPortable;
  if (reduce == Reduce::kMean) {
    require(dtype.kind == Kind::kFloat, "reduce=\"mean\" needs real floats.");
    reduce = Reduce::kAdd;
  }
  Combine combine = reduce == Reduce::kSet   ? on_bits<Replace>(dtype.size)
                    : reduce == Reduce::kAdd ? add_for(dtype, uses_avx2)
                    : reduce == Reduce::kMax ? extreme_for<true>(dtype, uses_avx2)
                                             : extreme_for<false>(dtype, uses_avx2);
  if (dtype.kind == Kind::kComplex) combine.plain = nullptr;  // An element is a row of two.
  return combine;
}

Combine widening_sum(DType sum_type) {
  Combine combine = kCombine<double, Add, float>;
  if (sum_type.kind == Kind::kComplex) combine.plain = nullptr;
  return combine;
}

void divide(char* sums, DType dtype, int64_t n, int64_t divisor) {
  const auto divide_as = [=](auto by) {
    auto* values = reinterpret_cast<decltype(by)*>(sums);
    for (int64_t i = 0; i < n; ++i) values[i] /= by;
  };
  dtype.size == 4 ? divide_as(static_cast<float>(divisor))
                  : divide_as(static_cast<double>(divisor));
}

}  // namespace phi
