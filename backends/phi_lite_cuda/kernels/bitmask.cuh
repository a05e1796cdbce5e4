// A mask as one bit per element, with the number of true elements before each segment.
//
// Later passes read these bits and never the mask again, so they stay in bounds if it changes.
#pragma once

#include "layout.cuh"
#include "scan.cuh"

inline constexpr int kSegment = 32 * 32;  // one word for each lane of a warp
inline constexpr int kChunkSegments = 32;
inline constexpr int kChunkWords = kChunkSegments * 32;
inline constexpr int kChunk = kChunkSegments * kSegment;  // what one block packs

struct alignas(16) Chunk {
  u32 words[kChunkWords];
  u32 segment_starts[kChunkSegments];  // true elements earlier in this chunk
};

struct Bitmask {
  const Chunk* chunks;
  const i64* chunk_starts;  // true elements in earlier chunks; one more entry holds the total

  PHI_INLINE const u32* words(i64 segment) const {
    return chunks[segment / kChunkSegments].words + segment % kChunkSegments * 32;
  }

  PHI_INLINE i64 start(i64 segment) const {
    const i64 chunk = segment / kChunkSegments;
    return chunk_starts[chunk] + chunks[chunk].segment_starts[segment % kChunkSegments];
  }
};

// Reads the truth of an array, `kLanes` elements per load.
template <class Element, int kLanes, class Layout>
struct Truth {
  using T = Element;

  u64 magnitude;
  Layout layout;

  // The block packs the chunk that starts at `first` into shared memory; returns its count.
  PHI_INLINE int pack(const T* mask, i64 first, Chunk& chunk) const {
    constexpr int kDepth = 4, kStep = kThreads * kLanes;
    uint4& own_words = reinterpret_cast<uint4*>(chunk.words)[threadIdx.x];
    const int live = int(smaller<i64>(layout.size - first, kChunk));
    if (live < kChunk) {
      own_words = {0, 0, 0, 0};
      __syncthreads();
    }
#pragma unroll 1
    for (int done = 0; done < live; done += kDepth * kStep) {
      const int position = done + threadIdx.x * kLanes;
      Pack<T, kLanes> packs[kDepth];
#pragma unroll
      for (int j = 0; j < kDepth; ++j) {
        packs[j] = layout.template load<kLanes>(mask, first + position + j * kStep);
      }
#pragma unroll
      for (int j = 0; j < kDepth; ++j) {
        deposit(truth_bits(packs[j], magnitude), position + j * kStep, chunk.words);
      }
    }
    __syncthreads();
    const uint4 words = own_words;
    const Prefix<int> prefix =
        block_prefix(__popc(words.x) + __popc(words.y) + __popc(words.z) + __popc(words.w));
    if (threadIdx.x % 8 == 0) chunk.segment_starts[threadIdx.x / 8] = prefix.before;
    __syncthreads();
    return prefix.total;
  }

  // Joins the bits of neighbouring lanes into whole bytes or words.
  PHI_INLINE static void deposit(u32 bits, int position, u32* words) {
    if constexpr (kLanes == 1) {
      bits = __ballot_sync(kAllLanes, bits);
      if (lane_index() == 0) words[position / 32] = bits;
    } else if constexpr (kLanes == 16) {
      reinterpret_cast<u16*>(words)[position / 16] = u16(bits);
    } else {
#pragma unroll
      for (int width = kLanes; width < 8; width *= 2) {
        bits |= __shfl_down_sync(kAllLanes, bits, width / kLanes) << width;
      }
      if (position % 8 == 0) reinterpret_cast<u8*>(words)[position / 8] = u8(bits);
    }
  }
};
