// The inner loops that are compiled once per instruction set, and the choice between the sets.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "simd/edge_loops.hpp"

namespace phi {

// Kernels work on this many elements at a time, so that staging buffers stay in the cache.
constexpr int64_t kTile = 4096;

// `positions` wants this many spare slots to run at full speed.
constexpr int64_t kPositionSlack = 8;

// Loops over `n` contiguous elements of one size. Bit i of `words` belongs to element i.
// None touches memory outside the ranges that it is given.
struct SizedLoops {
  // Sets the bits of the elements that have any of `truth_bits`, and returns their number.
  int64_t (*pack)(const char* from, int64_t n, uint64_t truth_bits, uint64_t* words);
  int64_t (*count)(const char* from, int64_t n, uint64_t truth_bits);
  // Adds 1 to `counters[i]` for each true element i.
  void (*tally)(const char* from, int64_t n, uint64_t truth_bits, uint8_t* counters);
  // Copies the chosen elements and returns their number. May scribble on all `room` slots of `to`.
  int64_t (*compress)(const uint64_t* words, int64_t n, const char* from, char* to, int64_t room);
  // The reverse: chosen places take the next of the `available` elements of `from`, the others
  // take `rest`.
  void (*expand)(const uint64_t* words, int64_t n, const char* from, int64_t available,
                 const char* rest, char* to);
  void (*blend)(const char* mask, int64_t n, const char* if_true, const char* if_false, char* to);
};

// Between 16-bit floats and float32. A round trip keeps each bit, of a NaN too.
struct HalfLoops {
  void (*widen)(const char* from, int64_t n, float* to);
  void (*add)(const char* from, int64_t n, float* sums);
  void (*narrow)(const float* from, int64_t n, char* to);
};

struct Isa {
  const char* name;
  SizedLoops sized[5];  // By `DType::size_class`.
  HalfLoops float16, bfloat16;
  // The number of set bits in the words that cover `n` elements.
  int64_t (*count_bits)(const uint64_t* words, int64_t n);
  // The number of set bits in each of `rows` runs of `length`. Reads one word past the last.
  void (*count_rows)(const uint64_t* words, int64_t rows, int64_t length, int64_t* counts);
  // Writes `first` + i for each set bit i of a tile; `to` and the result are as in `compress`.
  // `sparse` is a hint.
  int64_t (*positions)(const uint64_t* words, int64_t n, int64_t first, bool sparse, int64_t* to,
                       int64_t room);
  // Copies cache lines to an aligned `to`, around the caches where the CPU can.
  void (*stream_lines)(const char* from, int64_t lines, char* to);
  // Copies integers of `size` bytes, and returns whether all are from 0 to `limit` - 1.
  bool (*copy_index)(const char* from, int size, int64_t n, uint64_t limit, int64_t* to);
  // Writes the words of `n` edges, numbered from `first` on. Returns whether they are sorted.
  bool (*pack_edges)(const EdgeList& layout, int64_t first, int64_t n, const int64_t* sources,
                     const int64_t* targets, uint64_t* to);
  // For real floats, with the widest vectors that fit in `length` elements.
  EdgeLoops (*edge_loops)(DType dtype, int64_t length);
};

extern const Isa kPortable;
#ifdef __x86_64__
extern const Isa kAvx2, kAvx512;
#endif

// The sets that this CPU can run, best last.
std::vector<const Isa*> supported_isas();

// The set called `name`, or the best one for "". Throws InvalidArgument or Unavailable.
const Isa& find_isa(const std::string& name);

}  // namespace phi
