// `masked_scatter`: one pass that writes each element from `x` or from the next of `source`.
#include "bitmask.cuh"

template <class Element, int kLanes, class Layout>
struct Merge {
  using T = Element;

  Layout x_layout, source_layout;

  // The warp writes the segment at `first`, whose first true place takes `source[start]`.
  PHI_INLINE void segment(T* out, const T* x, const T* source, const u32* words, i64 first,
                          i64 start) const {
    const u32 own_word = words[lane_index()];
    const int own_before = warp_prefix(__popc(own_word)).before;
    const int available =
        int(smaller<i64>(source_layout.size - smaller(start, source_layout.size), kSegment));
#pragma unroll 2
    for (int done = 0; done < kSegment; done += 32 * kLanes) {
      const int position = done + lane_index() * kLanes, bit = position % 32;
      const u32 word = __shfl_sync(kAllLanes, own_word, position / 32);
      int taken = __shfl_sync(kAllLanes, own_before, position / 32);
      taken += __popc(word & ((1u << bit) - 1));
      T values[kLanes];
      u32 replaced = 0;
#pragma unroll
      for (int j = 0; j < kLanes; ++j) {
        if ((word >> (bit + j) & 1) && taken < available) {
          values[j] = read(source + source_layout.offset(start + taken++));
          replaced |= 1u << j;
        }
      }
      Pack<T, kLanes> kept, result;
      if (replaced != (1u << kLanes) - 1) {
        kept = x_layout.template load<kLanes>(x, first + position);
      }
#pragma unroll
      for (int j = 0; j < kLanes; ++j) result.put(j, replaced >> j & 1 ? values[j] : kept.get(j));
      result.store(out + first + position, x_layout.size - first - position);
    }
  }
};

template <class Merge>
struct MaskedScatter {
  typename Merge::T* out;
  const typename Merge::T *x, *source;
  Bitmask bitmask;
  Merge merge;

  PHI_INLINE void operator()() const {
    const i64 segment = grid_warp();
    if (segment * kSegment >= merge.x_layout.size) return;
    merge.segment(out, x, source, bitmask.words(segment), segment * kSegment,
                  bitmask.start(segment));
  }
};

// All three passes in one block, for a mask of at most one chunk.
template <class Truth, class Merge>
struct MaskedScatterSmall {
  typename Merge::T* out;
  const typename Merge::T *x, *source;
  const u8* mask;
  i64* count;  // null if not needed
  Truth truth;
  Merge merge;

  PHI_INLINE void operator()() const {
    __shared__ Chunk chunk;
    const int total = truth.pack(mask, 0, chunk);
    if (threadIdx.x == 0 && count) *count = total;
#pragma unroll 1
    for (int segment = warp_index(); segment * kSegment < truth.layout.size; segment += kWarps) {
      merge.segment(out, x, source, chunk.words + segment * 32, segment * kSegment,
                    chunk.segment_starts[segment]);
    }
  }
};
