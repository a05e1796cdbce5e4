// Stream compaction: `where_index`, `masked_select` and their static forms.
//
// A warp lists the positions of its true elements in shared memory. A sink then turns that list
// into output rows, with neighbouring lanes writing neighbouring addresses.
#include "bitmask.cuh"

// Positions within a warp's span. Padded, since under a full mask lanes write 32 entries apart.
struct Stage {
  u16 entries[kSegment + kSegment / 32];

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

  // May be negative: it is chosen so that each store of the warp begins on a whole line.
  PHI_INLINE int aligned_lane() const { return lane_index() - int(start & 31); }
};

template <class Element, class Layout>
struct Values {
  using T = Element;

  Literal fill;
  Layout layout;

  PHI_INLINE void write(T* out, const T* x, const Batch& batch) const {
    constexpr int kDepth = sizeof(T) <= 4 ? 8 : 4;
    out += batch.start;
    for (int base = batch.aligned_lane(); base < batch.count; base += 32 * kDepth) {
      T values[kDepth];
#pragma unroll
      for (int j = 0; j < kDepth; ++j) {
        const int k = base + 32 * j;
        if (u32(k) < u32(batch.count)) {
          values[j] = read(x + layout.offset(batch.first + batch.stage[k]));
        }
      }
#pragma unroll
      for (int j = 0; j < kDepth; ++j) {
        const int k = base + 32 * j;
        if (u32(k) < u32(batch.count)) out[k] = values[j];
      }
    }
  }

  PHI_INLINE void pad(T* out, i64 from, i64 to) const {
    for (i64 k = from + grid_thread(); k < to; k += i64(gridDim.x) * kThreads) {
      out[k] = fill.as<T>();
    }
  }
};

// Coordinates of a mask of rank 1.
struct Positions {
  using T = i64;

  i64 fill;

  PHI_INLINE void write(i64* out, const i64*, const Batch& batch) const {
    out += batch.start;
    for (int k = batch.aligned_lane(); k < batch.count; k += 32) {
      if (k >= 0) out[k] = batch.first + batch.stage[k];
    }
  }

  PHI_INLINE void pad(i64* out, i64 from, i64 to) const {
    for (i64 k = from + grid_thread(); k < to; k += i64(gridDim.x) * kThreads) out[k] = fill;
  }
};

// The output is written in whole lines of 32 words. Lines that are `period` rows apart give each
// lane the same column, so its two divisors stay in registers.
template <class Index, int kRank>
struct Coordinates {
  using T = i64;

  i32 rank, period;
  Axis<Index> tails[kRank + 1];  // the product of the sizes from each axis on; stride: its size
  i64 fill[kRank];

  PHI_INLINE void write(i64* out, const i64*, const Batch& batch) const {
    const int step = period * rank, words = batch.count * rank;
    out += batch.start * rank;
    const int skew = int(batch.start * rank & 31);
    for (int line = 0; line < smaller(step, words + skew); line += 32) {
      const u32 word = step + line + lane_index() - skew;  // a period late, to be positive
      const int row = word / rank, axis = word - row * rank;
      const Axis<Index> outer = tails[axis], inner = tails[axis + 1];
#pragma unroll 4
      for (int k = row - period; k < batch.count; k += period) {
        if (k < 0) continue;
        const Index position = Index(batch.first) + batch.stage[k];
        out[k * rank + axis] =
            inner.divide(position) - outer.divide(position) * Index(outer.stride);
      }
    }
  }

  PHI_INLINE void pad(i64* out, i64 from, i64 to) const {
    if (from >= to) return;
    const i64 step = i64(gridDim.x) * kWarps * period;
    for (int word = lane_index(); word < period * rank; word += 32) {
      const int row = word / rank, axis = word - row * rank;
      const i64 value = fill[axis];
      for (i64 k = from + grid_warp() * period + row; k < to; k += step)
        out[k * rank + axis] = value;
    }
  }
};

template <class Sink>
struct Output {
  typename Sink::T* out;
  const typename Sink::T* x;
  i64 rows;

  // The warp writes the rows for 1 or 4 segments. Four that are sparse make a single batch.
  PHI_INLINE void expand(const Sink& sink, const u32* words, int segments, i64 first,
                         i64 start) const {
    __shared__ Stage stages[kWarps];
    Stage& stage = stages[warp_index()];
    const int lane = lane_index();
    int count = kSegment + 1;
    u32 word = words[lane];
    if (segments == 4) {
      const uint4 own = reinterpret_cast<const uint4*>(words)[lane];
      const Prefix<int> prefix =
          warp_prefix(__popc(own.x) + __popc(own.y) + __popc(own.z) + __popc(own.w));
      count = prefix.total;
      if (count <= kSegment) {
        int k = stage.append(own.x, lane * 128, prefix.before);
        k = stage.append(own.y, lane * 128 + 32, k);
        k = stage.append(own.z, lane * 128 + 64, k);
        stage.append(own.w, lane * 128 + 96, k);
      }
    }
    const bool staged = count <= kSegment;
#pragma unroll 1
    for (int segment = 0; segment < (staged ? 1 : segments) && start < rows; ++segment) {
      if (!staged) {
        if (segment) word = words[segment * 32 + lane];
        const Prefix<int> prefix = warp_prefix(__popc(word));
        count = prefix.total;
        stage.append(word, segment * kSegment + lane * 32, prefix.before);
      }
      __syncwarp();
      sink.write(out, x, {stage, int(smaller<i64>(count, rows - start)), first, start});
      __syncwarp();
      start += count;
    }
  }
};

template <class Sink>
struct Compact {
  Output<Sink> output;
  Bitmask bitmask;
  i64 chunks, segments_per_warp;
  Sink sink;

  PHI_INLINE void operator()() const {
    const i64 total = bitmask.chunk_starts[chunks];
    const i64 segment = grid_warp() * segments_per_warp;
    if (segment < chunks * kChunkSegments) {
      output.expand(sink, bitmask.words(segment), int(segments_per_warp), segment * kSegment,
                    bitmask.start(segment));
    }
    sink.pad(output.out, total, output.rows);
  }
};

// All three passes in one block, for a mask of at most one chunk.
template <class Truth, class Sink>
struct CompactSmall {
  Output<Sink> output;
  const typename Truth::T* mask;
  i64* count;
  i64 padded;
  Truth truth;
  Sink sink;

  PHI_INLINE void operator()() const {
    __shared__ Chunk chunk;
    const int total = truth.pack(mask, 0, chunk);
    if (threadIdx.x == 0) *static_cast<volatile i64*>(count) = total;  // the host may be watching
#pragma unroll 1
    for (int segment = warp_index(); segment * kSegment < truth.layout.size; segment += kWarps) {
      output.expand(sink, chunk.words + segment * 32, 1, segment * kSegment,
                    chunk.segment_starts[segment]);
    }
    if (padded) sink.pad(output.out, total, output.rows);
  }
};
