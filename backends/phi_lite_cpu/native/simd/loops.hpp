// The loops of `Isa`, written once over a layer that handles one word of 64 elements:
//
//   kVectorBytes, popcount(word)
//   truth<Size>(from, truth_bits)         reads 64 elements
//   positions(word, first, to)            may write kPositionSlack past the chosen
//   compress<Size>(word, from, to)        reads 64; may write kOverrun past the chosen
//   expand<Size>(word, from, rest, to)    writes 64; may read kOverrun past the chosen
//   stream(from, to)                      copies kVectorBytes to an aligned address
//   kConvertsFloat16; if so, widen8(from, to) and narrow8(from, to), and for one register
//                     widen_lanes<IsFloat16, N>(from) and narrow_lanes<N>(from, to)
//
// Include it after PHI_BEGIN_TARGET.
#pragma once

#include "simd/edges.hpp"
#include "simd/halves.hpp"
#include "simd/scalar.hpp"

namespace phi {
namespace {

constexpr int kOverrun = 16;

// Where GCC knows that a copy is short, it emits `rep movs`, which starts more slowly than memcpy.
PHI_INLINE void copy_bytes(void* to, const void* from, size_t bytes) {
  asm("" : "+r"(bytes));
  std::memcpy(to, from, bytes);
}

template <class Layer, int Size>
int64_t pack(const char* from, int64_t n, uint64_t truth_bits, uint64_t* words) {
  int64_t total = 0;
  const bool is_long = n >= 64;
  for (; n >= 64; n -= 64, from += 64 * Size) {
    total += Layer::popcount(*words++ = Layer::template truth<Size>(from, truth_bits));
  }
  if (n == 0) return total;
  // A loop over the rest would be mispredicted, so the last 64 elements are read instead.
  *words = is_long ? Layer::template truth<Size>(from - (64 - n) * Size, truth_bits) >> (64 - n)
                   : Scalar::truth<Size>(from, n, truth_bits);
  return total + Layer::popcount(*words);
}

// Counts zeros in byte-wide lanes, which takes fewer instructions than gathering bits.
template <class Layer>
PHI_INLINE int64_t count_zero_bytes(const char* from, int64_t words) {
  typedef int8_t Bytes __attribute__((vector_size(Layer::kVectorBytes)));
  constexpr int kVectors = 64 / Layer::kVectorBytes;
  int64_t zeros = 0;
  while (words > 0) {
    const int64_t round = words < 127 ? words : 127;
    Bytes lanes[kVectors] = {};
    for (int64_t i = 0; i < round; ++i) {
      for (int v = 0; v < kVectors; ++v, from += sizeof(Bytes)) {
        Bytes bytes;
        std::memcpy(&bytes, from, sizeof bytes);
        lanes[v] -= bytes == 0;
      }
    }
    uint16_t sum = 0;
    for (int i = 0; i < 64; ++i) sum += reinterpret_cast<const uint8_t*>(lanes)[i];
    zeros += sum;
    words -= round;
  }
  return zeros;
}

template <class Layer, int Size>
int64_t count(const char* from, int64_t n, uint64_t truth_bits) {
  const int64_t whole = n / 64 * 64;
  int64_t total = 0;
  if constexpr (Size == 1) {
    total = whole - count_zero_bytes<Layer>(from, n / 64);
  } else {
    for (int64_t i = 0; i < whole; i += 64) {
      total += Layer::popcount(Layer::template truth<Size>(from + i * Size, truth_bits));
    }
  }
  return total + Layer::popcount(Scalar::truth<Size>(from + whole * Size, n % 64, truth_bits));
}

template <int Size>
void tally(const char* __restrict from, int64_t n, uint64_t truth_bits,
           uint8_t* __restrict counters) {
  for (int64_t i = 0; i < n; ++i) counters[i] += Scalar::is_true<Size>(from + i * Size, truth_bits);
}

template <class Layer, int Size>
int64_t compress(const uint64_t* words, int64_t n, const char* from, char* to, int64_t room) {
  int64_t done = 0;
  const bool is_long = n >= 64;
  for (; n > 0; n -= 64, from += 64 * Size) {
    const uint64_t word = *words++;
    if (word == 0) continue;
    const int64_t after = done + Layer::popcount(word);
    if (n >= 64 && after + kOverrun <= room) {
      Layer::template compress<Size>(word, from, to + done * Size);
    } else if (is_long) {
      // Near the end of either array: the last 64 elements go by way of a buffer with room to
      // spare.
      const int missing = n < 64 ? 64 - n : 0;
      char staged[(64 + kOverrun) * Size];
      Layer::template compress<Size>(word << missing, from - missing * Size, staged);
      copy_bytes(to + done * Size, staged, (after - done) * Size);
    } else {
      Scalar::compress<Size>(word, from, to + done * Size);
    }
    done = after;
  }
  return done;
}

template <class Layer, int Size>
void expand(const uint64_t* words, int64_t n, const char* from, int64_t available, const char* rest,
            char* to) {
  for (; n > 0; n -= 64, rest += 64 * Size, to += 64 * Size) {
    const uint64_t word = *words++;
    const int64_t chosen = Layer::popcount(word);
    available -= chosen;
    if (n >= 64 && available >= kOverrun) {
      Layer::template expand<Size>(word, from, rest, to);
    } else {
      Scalar::expand<Size>(word, n < 64 ? n : 64, from, rest, to);
    }
    from += chosen * Size;
  }
}

template <int Size>
PHI_INLINE void blend_run(const char* __restrict mask, int64_t n, const char* __restrict if_true,
                          const char* __restrict if_false, char* __restrict to) {
  using T = Bits<Size>;
  for (int64_t i = 0; i < n; ++i) {
    const T take_false = static_cast<int8_t>(-(mask[i] == 0));
    for (int part = 0; part < Size; part += sizeof(T)) {
      const int64_t at = i * Size + part;
      const T a = load<T>(if_true + at), b = load<T>(if_false + at);
      store<T>(to + at, a ^ ((a ^ b) & take_false));
    }
  }
}

// A last run of 64 that overlaps the one before is quicker than a scalar loop over the rest.
template <int Size>
void blend(const char* mask, int64_t n, const char* if_true, const char* if_false, char* to) {
  if (n < 64) return blend_run<Size>(mask, n, if_true, if_false, to);
  blend_run<Size>(mask, n & -64, if_true, if_false, to);
  if (n % 64 == 0) return;
  const int64_t at = (n - 64) * Size;
  blend_run<Size>(mask + n - 64, 64, if_true + at, if_false + at, to + at);
}

template <class Layer>
int64_t count_bits(const uint64_t* words, int64_t n) {
  int64_t total = 0;
  for (int64_t i = 0; i * 64 < n; ++i) total += Layer::popcount(words[i]);
  return total;
}

template <class Layer>
void count_rows(const uint64_t* words, int64_t rows, int64_t length, int64_t* counts) {
  int64_t before_word = 0, before_row = 0;
  for (uint64_t row = 0, end = length, word = 0; row < uint64_t(rows); ++row, end += length) {
    for (; word < end / 64; ++word) before_word += Layer::popcount(words[word]);
    const int64_t before_end =
        before_word + Layer::popcount(words[word] & ((1ull << end % 64) - 1));
    counts[row] = before_end - before_row;
    before_row = before_end;
  }
}

// Visits only the non-zero words of a whole tile, and writes two positions for each without
// asking if there are two: a loop per bit would mispredict on most words.
template <class Layer>
PHI_INLINE int64_t sparse_positions(const uint64_t* words, int64_t first, int64_t* to,
                                    int64_t room) {
  static_assert(kTile == 64 * 64);
  int64_t done = 0;
  uint64_t used = Layer::template truth<8>(reinterpret_cast<const char*>(words), ~0ull);
  for (; used; used &= used - 1) {
    uint64_t word = words[Scalar::lowest(used)];
    const int64_t base = first + 64 * Scalar::lowest(used);
    int64_t* next = to + done;
    if (done + 2 <= room) {
      *next++ = base + Scalar::lowest(word);
      word &= word - 1;
      *next++ = base + Scalar::lowest(word | 1ull << 63);
      done += 1 + (word != 0);
      word &= word - 1;
    }
    for (; word; word &= word - 1, ++done) *next++ = base + Scalar::lowest(word);
  }
  return done;
}

template <class Layer>
int64_t positions(const uint64_t* words, int64_t n, int64_t first, bool sparse, int64_t* to,
                  int64_t room) {
  if (sparse && n == kTile) return sparse_positions<Layer>(words, first, to, room);
  int64_t done = 0;
  for (; n > 0; n -= 64, first += 64) {
    const uint64_t word = *words++;
    if (word == 0) continue;
    const int64_t after = done + Layer::popcount(word);
    if (after + kPositionSlack <= room) {
      Layer::positions(word, first, to + done);
    } else {
      int64_t staged[64 + kPositionSlack];
      Layer::positions(word, first, staged);
      copy_bytes(to + done, staged, (after - done) * sizeof(int64_t));
    }
    done = after;
  }
  return done;
}

template <class Layer>
void stream_lines(const char* from, int64_t lines, char* to) {
  for (; lines > 0; --lines, from += 64, to += 64) {
    for (int at = 0; at < 64; at += Layer::kVectorBytes) Layer::stream(from + at, to + at);
  }
}

template <class Layer, int Size>
constexpr SizedLoops kSizedLoops = {pack<Layer, Size>,     count<Layer, Size>,  tally<Size>,
                                    compress<Layer, Size>, expand<Layer, Size>, blend<Size>};

template <class Layer>
constexpr Isa kIsaOf = {Layer::kName,
                        {kSizedLoops<Layer, 1>, kSizedLoops<Layer, 2>, kSizedLoops<Layer, 4>,
                         kSizedLoops<Layer, 8>, kSizedLoops<Layer, 16>},
                        {widen_float16<Layer>, add_float16<Layer>, narrow_float16<Layer>},
                        {widen<Bfloat16>, add<Bfloat16>, narrow<Bfloat16>},
                        count_bits<Layer>,
                        count_rows<Layer>,
                        positions<Layer>,
                        stream_lines<Layer>,
                        copy_index,
                        pack_edges,
                        edge_loops<Layer>};

}  // namespace
}  // namespace phi
