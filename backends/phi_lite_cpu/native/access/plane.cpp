#include "access/plane.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "access/runs.hpp"

namespace phi {
namespace {

constexpr int kVectorBytes = 16;  // Each 64-bit CPU has vectors of this size.
constexpr int64_t kShortRow = 8;

template <int Size>
struct Vector {
  typedef Bits<Size> Type __attribute__((vector_size(kVectorBytes)));
  static constexpr int kLanes = kVectorBytes / Size;

  // The lanes of `a` and `b` from `First` on, alternating.
  template <int First, int... Lane>
  static PHI_INLINE Type zip(Type a, Type b, std::integer_sequence<int, Lane...>) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, (First + Lane / 2 + Lane % 2 * kLanes)...);
#else
    return __builtin_shuffle(a, b, Type{(First + Lane / 2 + Lane % 2 * kLanes)...});
#endif
  }

  // A square of kLanes by kLanes. Each round of zips rotates the bits of (row, column) by one.
  static PHI_INLINE void transpose(const char* from, int64_t from_stride, char* to,
                                   int64_t to_stride) {
    Type rows[kLanes], zipped[kLanes];
    for (int i = 0; i < kLanes; ++i) rows[i] = load<Type>(from + i * from_stride);
    if constexpr (kLanes > 1) {
      constexpr std::make_integer_sequence<int, kLanes> lanes;
#pragma GCC unroll 4
      for (int round = 1; round < kLanes; round *= 2) {
        for (int i = 0; i < kLanes / 2; ++i) {
          zipped[2 * i] = zip<0>(rows[i], rows[i + kLanes / 2], lanes);
          zipped[2 * i + 1] = zip<kLanes / 2>(rows[i], rows[i + kLanes / 2], lanes);
        }
        for (int i = 0; i < kLanes; ++i) rows[i] = zipped[i];
      }
    }
    for (int i = 0; i < kLanes; ++i) store(to + i * to_stride, rows[i]);
  }
};

// For a source whose columns are contiguous. Strips of columns go through a small buffer, so that
// both sides use whole cache lines: at power-of-two strides a half-used line is evicted at once.
// Edge blocks overlap their neighbours instead of being partial.
template <int Size>
void transpose(const Plane p, const char* from, char* to) {
  constexpr int64_t kLanes = Vector<Size>::kLanes, kWidth = kCacheLine / Size;
  constexpr int64_t kHeight = 256 / Size;
  alignas(kCacheLine) char staged[kHeight][kCacheLine];
  const int64_t height = std::min(kHeight, p.rows), width = std::min(kWidth, p.columns);
  const int64_t ahead = std::max<int64_t>(width, 16);
  for (int64_t top = 0; top < p.rows; top += height) {
    const int64_t rows = std::max(kLanes, std::min(height, p.rows - top));
    top = std::min(top, p.rows - rows);
    for (int64_t left = 0; left < p.columns; left += width) {
      left = std::min(left, p.columns - width);
      const char* block = from + top * Size + left * p.column_stride;
      for (int64_t c = 0; c < width; c += kLanes) {
        c = std::min(c, width - kLanes);
        if (left + c + ahead + kLanes <= p.columns) {
          for (int64_t i = 0; i < kLanes; ++i) {
            prefetch_run(block + (c + ahead + i) * p.column_stride, rows * Size);
          }
        }
        for (int64_t r = 0; r < rows; r += kLanes) {
          r = std::min(r, rows - kLanes);
          Vector<Size>::transpose(block + r * Size + c * p.column_stride, p.column_stride,
                                  &staged[r][c * Size], kCacheLine);
        }
      }
      char* out = to + top * p.to_row_stride + left * Size;
      for (int64_t r = 0; r < rows; ++r, out += p.to_row_stride) {
        if (width == kWidth) {
          std::memcpy(out, staged[r], kCacheLine);
        } else {
          for (int64_t at = 0; at < width * Size; at += kVectorBytes) {
            at = std::min(at, width * Size - kVectorBytes);
            std::memcpy(out + at, &staged[r][at], kVectorBytes);
          }
        }
      }
    }
  }
}

// With a constant stride the compiler vectorises this.
template <int Size, class Stride>
PHI_INLINE void copy_rows(const Plane p, Stride stride, const char* __restrict from,
                          char* __restrict to) {
  for (int64_t r = 0; r < p.rows; ++r) {
    const char* row = from + r * p.row_stride;
    char* out = to + r * p.to_row_stride;
#pragma GCC unroll 4
    for (int64_t c = 0; c < p.columns; ++c) std::memcpy(out + c * Size, row + c * stride, Size);
  }
}

// Runs down the columns of a few rows at a time.
template <int Size>
void copy_columns(const Plane p, const char* __restrict from, char* __restrict to) {
  constexpr int64_t kHeight = 128;
  for (int64_t top = 0; top < p.rows; top += kHeight) {
    const int64_t bottom = std::min(p.rows, top + kHeight);
    for (int64_t c = 0; c < p.columns; ++c) {
#pragma GCC unroll 4
      for (int64_t r = top; r < bottom; ++r) {
        std::memcpy(to + r * p.to_row_stride + c * Size,
                    from + r * p.row_stride + c * p.column_stride, Size);
      }
    }
  }
}

// Each row is one repeated element. A short row is one vector, which spills into the next row.
template <int Size>
void fill_rows(const Plane p, const char* __restrict from, char* __restrict to) {
  int64_t r = 0;
  if constexpr (Size < kVectorBytes) {
    const int64_t bytes = p.columns * Size;
    const int64_t reach = std::max<int64_t>(bytes, kVectorBytes);
    if (bytes >= kVectorBytes || p.to_row_stride == bytes) {
      for (; (p.rows - r) * bytes >= reach; ++r) {
        const auto repeated =
            typename Vector<Size>::Type{} + load<Bits<Size>>(from + r * p.row_stride);
        char* out = to + r * p.to_row_stride;
        for (int64_t at = 0; at < reach - kVectorBytes; at += kVectorBytes)
          store(out + at, repeated);
        store(out + reach - kVectorBytes, repeated);
      }
    }
  }
  for (; r < p.rows; ++r) {
    copy_rows<Size>({1, p.columns, 0, 0, 0}, Constant<0>{}, from + r * p.row_stride,
                    to + r * p.to_row_stride);
  }
}

template <int Size>
void copy_strided(const Plane p, const char* from, char* to) {
  constexpr int64_t kLanes = Vector<Size>::kLanes;
  if (p.column_stride == 0) return fill_rows<Size>(p, from, to);
  const bool tall = p.columns < kShortRow && p.rows > p.columns;
  if (p.row_stride == Size && p.rows >= std::max<int64_t>(kLanes, 2) && p.columns >= kLanes) {
    if (!tall || kLanes > 2) return transpose<Size>(p, from, to);
  }
  if (tall) return copy_columns<Size>(p, from, to);
  if (p.column_stride == -Size) return copy_rows<Size>(p, Constant<-Size>{}, from, to);
  if (p.column_stride == 2 * Size) return copy_rows<Size>(p, Constant<2 * Size>{}, from, to);
  // Narrow strips keep the source's cache lines alive from one row to the next.
  const bool crosswise = p.rows > 1 && std::abs(p.row_stride) < std::abs(p.column_stride);
  const int64_t width = crosswise ? 32 : p.columns;
  for (int64_t left = 0; left < p.columns; left += width) {
    Plane strip = p;
    strip.columns = std::min(width, p.columns - left);
    copy_rows<Size>(strip, p.column_stride, from + left * p.column_stride, to + left * Size);
  }
}

}  // namespace

void transpose_cached(int element_size, const Plane& plane, const char* from, char* to) {
  // Smaller elements would need more rows at once than the cache has ways.
  const int64_t lanes = kVectorBytes / element_size;
  if (lanes > 8 || plane.rows < lanes || plane.columns < lanes) {
    return copy_plane(element_size, plane, from, to);
  }
  with_size(element_size, [from, to, p = plane](auto size) {
    constexpr int64_t kLanes = Vector<size>::kLanes;
    for (int64_t r = 0; r < p.rows; r += kLanes) {
      r = std::min(r, p.rows - kLanes);
      const auto square = [&](int64_t c) {
        Vector<size>::transpose(from + r * size + c * p.column_stride, p.column_stride,
                                to + r * p.to_row_stride + c * size, p.to_row_stride);
      };
#pragma GCC unroll 2
      for (int64_t c = 0; c < p.columns - kLanes; c += kLanes) square(c);
      square(p.columns - kLanes);
    }
  });
}

void copy_plane(int element_size, const Plane& plane, const char* from, char* to) {
  if (plane.column_stride != element_size) {
    return with_size(element_size, [&](auto size) { copy_strided<size>(plane, from, to); });
  }
  with_run_copy(plane.columns * element_size, [=](auto copy) {
    for (int64_t r = 0; r < plane.rows; ++r) {
      copy(to + r * plane.to_row_stride, from + r * plane.row_stride);
    }
  });
}

}  // namespace phi
