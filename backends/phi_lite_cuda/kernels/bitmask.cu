// The two launches that build a `Bitmask`.
#include "bitmask.cuh"

template <class Truth>
struct PackBits {
  const typename Truth::T* mask;
  Chunk* chunks;
  u32* counts;
  Truth truth;

  PHI_INLINE void operator()() const {
    __shared__ Chunk chunk;
    const int count = truth.pack(mask, i64(blockIdx.x) * kChunk, chunk);
    uint4* to = reinterpret_cast<uint4*>(chunks + blockIdx.x);
    for (int j = threadIdx.x; j < int(sizeof(Chunk) / 16); j += kThreads) {
      to[j] = reinterpret_cast<const uint4*>(&chunk)[j];
    }
    if (threadIdx.x == 0) counts[blockIdx.x] = count;
  }
};

// Each block adds up all earlier counts for itself. There are few, and so no block waits for
// another, and no memory has to start at zero.
struct ScanChunks {
  const u32* counts;
  i64* starts;
  i64* total;  // on the device, in mapped host memory, or null
  i64 chunks;

  PHI_INLINE void operator()() const {
    constexpr int kDepth = 4;
    using Counts = Pack<u32, kDepth>;
    const i64 first = grid_thread() * kDepth;
    const Counts own = Counts::load(counts + first, 1, chunks - first);
    i64 earlier = 0;
#pragma unroll 8
    for (i64 at = threadIdx.x * kDepth; at < first; at += kThreads * kDepth) {
      const Counts other = Counts::load_aligned(counts + at);
      earlier += other.get(0) + other.get(1) + other.get(2) + other.get(3);
    }
    i64 start = block_prefix(own.get(0) + own.get(1) + own.get(2) + own.get(3)).before;
    if (blockIdx.x > 0) start += block_prefix(earlier).total;
#pragma unroll
    for (int j = 0; j < kDepth; ++j) {
      if (first + j <= chunks) starts[first + j] = start;
      if (first + j == chunks && total) *total = start;
      start += own.get(j);
    }
  }
};
