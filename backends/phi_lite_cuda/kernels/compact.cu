// Stream compaction: `where_index`, `masked_select` and their static forms.
//
// A block lists the positions of its true elements in shared memory. A sink then turns that list
// into output rows. It writes whole, aligned lines: memory has to read a sector to change a part.
#include "bitmask.cuh"

inline constexpr int kBatch = kThreads * 32;  // one word for each thread

// Positions within a chunk. Padded, since under a full mask threads write 32 entries apart.
struct Stage {
  u16 entries[kBatch + kBatch / 32];

  PHI_INLINE u16& operator[](int k) { return entries[k + (k >> 6) * 2]; }

  PHI_INLINE int append(u32 word, int position, int k) {
    for (; word; word &= word - 1) (*this)[k++] = u16(position + __ffs(word) - 1);
    return k;
  }
};

// `count` staged positions, relative to `first`, that become the rows from `start` on.
struct Batch {
  Stage& stage;
  int count;
  i64 first, start;

  PHI_INLINE bool has(int k) const { return u32(k) < u32(count); }
  PHI_INLINE i64 position(int k) const { return first + stage[k]; }
};

template <class Element, class Layout>
struct Values {
  using T = Element;

  Literal fill;
  Layout layout;

  PHI_INLINE void write(T* out, const T* x, const Batch& batch) const {
    constexpr int kDepth = sizeof(T) <= 4 ? 8 : 4;
    out += batch.start;
    const int own = int(threadIdx.x) - int(batch.start & 31);
    for (int base = own; base < batch.count; base += kThreads * kDepth) {
      T values[kDepth];
#pragma unroll
      for (int j = 0; j < kDepth; ++j) {
        const int k = base + kThreads * j;
        if (batch.has(k)) values[j] = read(x + layout.offset(batch.position(k)));
      }
#pragma unroll
      for (int j = 0; j < kDepth; ++j) {
        if (const int k = base + kThreads * j; batch.has(k)) out[k] = values[j];
      }
    }
  }

  PHI_INLINE void pad(T* out, i64 from, i64 to) const {
    for (i64 k = from + grid_thread(); k < to; k += i64(gridDim.x) * kThreads) {
      out[k] = fill.as<T>();
    }
  }
};

// Two neighbouring words of output, in one store if the batch holds both.
struct WordPair {
  Pack<u64, 2> words;
  bool held[2];

  PHI_INLINE void store(u64* to) const {
    // Streaming stores leave the bits that `Compact` prefetches in the cache.
    if (held[0] && held[1]) return __stcs(reinterpret_cast<uint4*>(to), bit_cast<uint4>(words));
    if (held[0]) to[0] = words.get(0);
    if (held[1]) to[1] = words.get(1);
  }
};

// Coordinates of a mask of rank 1.
struct Positions {
  using T = u64;

  i64 fill;

  PHI_INLINE void write(T* out, const T*, const Batch& batch) const {
    out += batch.start;
    const int own = 2 * int(threadIdx.x) - int(batch.start & 63);
    for (int k = own; k < batch.count; k += 2 * kThreads) {
      WordPair pair;
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        if ((pair.held[j] = batch.has(k + j))) pair.words.put(j, batch.position(k + j));
      }
      pair.store(out + k);
    }
  }

  PHI_INLINE void pad(T* out, i64 from, i64 to) const {
    for (i64 k = from + grid_thread(); k < to; k += i64(gridDim.x) * kThreads) out[k] = fill;
  }
};

// The block's stores are `period` rows apart, which keeps each thread to the same two columns and
// their divisors in registers.
template <class Index, int kRank>
struct Coordinates {
  using T = u64;

  i32 rank, period;
  Axis<Index> tails[kRank + 1];  // the product of the sizes from each axis on; stride: its size
  i64 fill[kRank];

  struct Column {
    Axis<Index> outer, inner;

    PHI_INLINE Index of(Index position) const {
      return inner.divide(position) - outer.divide(position) * Index(outer.stride);
    }
  };

  PHI_INLINE void write(T* out, const T*, const Batch& batch) const {
    const int step = period * rank, skew = int(batch.start * rank & 63);
    const int words = batch.count * rank;
    out += batch.start * rank;
    for (int own = 2 * int(threadIdx.x) - skew; own < smaller(step - skew, words);
         own += 2 * kThreads) {
      int rows[2];
      Column columns[2];
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        const u32 word = own + j + step, axis = word % rank;  // a period on, to be positive
        rows[j] = int(word / rank) - period;
        columns[j] = {tails[axis], tails[axis + 1]};
      }
      for (int word = own; word < words; word += step) {
        WordPair pair;
#pragma unroll
        for (int j = 0; j < 2; ++j) {
          if ((pair.held[j] = batch.has(rows[j]))) {
            pair.words.put(j, columns[j].of(Index(batch.position(rows[j]))));
          }
          rows[j] += period;
        }
        pair.store(out + word);
      }
    }
  }

  PHI_INLINE void pad(T* out, i64 from, i64 to) const {
    const i64 first = from + i64(blockIdx.x) * period, step = i64(gridDim.x) * period;
    if (first >= to) return;
    for (int word = threadIdx.x; word < period * rank; word += kThreads) {
      const int axis = word % rank;
      const i64 value = fill[axis];
      for (i64 k = first + word / rank; k < to; k += step) out[k * rank + axis] = value;
    }
  }
};

template <class Sink>
struct Output {
  typename Sink::T* out;
  const typename Sink::T* x;
  i64 rows;

  // Writes the rows for 1 or 4 batches' worth of words. Four that are sparse make a single batch.
  PHI_INLINE void expand(const Sink& sink, const u32* words, int batches, i64 first,
                         i64 start) const {
    __shared__ Stage stage;
    const int thread = threadIdx.x;
    int count = kBatch + 1;
    if (batches == 4) {
      const uint4 own = reinterpret_cast<const uint4*>(words)[thread];
      const Prefix<int> prefix =
          block_prefix(__popc(own.x) + __popc(own.y) + __popc(own.z) + __popc(own.w));
      count = prefix.total;
      if (count <= kBatch) {
        int k = stage.append(own.x, thread * 128, prefix.before);
        k = stage.append(own.y, thread * 128 + 32, k);
        k = stage.append(own.z, thread * 128 + 64, k);
        stage.append(own.w, thread * 128 + 96, k);
      }
    }
    const bool staged = count <= kBatch;
#pragma unroll 1
    for (int batch = 0; batch < (staged ? 1 : batches); ++batch) {
      if (!staged) {
        const u32 word = words[batch * kThreads + thread];
        const Prefix<int> prefix = block_prefix(__popc(word));  // also ends the last batch's reads
        count = prefix.total;
        if (start < rows) stage.append(word, batch * kBatch + thread * 32, prefix.before);
      }
      if (start >= rows) return;
      __syncthreads();
      sink.write(out, x, {stage, int(smaller<i64>(count, rows - start)), first, start});
      start += count;
    }
  }
};

template <class Sink>
struct Compact {
  Output<Sink> output;
  Bitmask bitmask;
  i64 batches_per_block, chunks, padded;
  Sink sink;

  // Scattered reads slow a stream of writes by far more than their bytes. So the first few of each
  // `burst` blocks fetch the bits for a later `burst`, all at once.
  PHI_INLINE void prefetch_bits() const {
    constexpr u32 kLead = 256, kLine = 128, kChunkLines = sizeof(Chunk) / kLine;
    const u32 burst = batches_per_block == 1 ? 1024 : 512;
    const u32 turn = blockIdx.x & (burst - 1), line = turn * kThreads + threadIdx.x;
    const u32 count = burst / 4 * u32(batches_per_block);
    if (line >= count * kChunkLines) return;
    const i64 first = (blockIdx.x - turn + burst + kLead) / 4 * batches_per_block;
    if (first + line / kChunkLines < chunks) {
      prefetch(reinterpret_cast<const u8*>(bitmask.chunks + first) + line * kLine);
    }
    if (line < count && first + line < chunks) prefetch(bitmask.chunk_starts + first + line);
  }

  PHI_INLINE void operator()() const {
    if (!output.x) prefetch_bits();  // values are mostly reads anyway
    const i64 segment = blockIdx.x * batches_per_block * (kBatch / kSegment);
    if (segment < chunks * kChunkSegments) {
      output.expand(sink, bitmask.words(segment), int(batches_per_block), segment * kSegment,
                    bitmask.start(segment));
    }
    if (padded) sink.pad(output.out, bitmask.chunk_starts[chunks], output.rows);
  }
};

// All three passes in one block, for a mask of at most one batch.
template <class Truth, class Sink>
struct CompactSmall {
  Output<Sink> output;
  const typename Truth::T* mask;
  volatile i64* count;  // the host may be watching it
  i64 padded;
  Truth truth;
  Sink sink;

  PHI_INLINE void operator()() const {
    __shared__ Chunk chunk;
    const int total = truth.pack(mask, 0, chunk);
    if (threadIdx.x == 0) *count = total;
    output.expand(sink, chunk.words, 1, 0, 0);
    if (padded) sink.pad(output.out, total, output.rows);
  }
};
