// The two launches that build a `Bitmask`.
#include "bitmask.cuh"

template <class Truth>
struct PackBits {
  const typename Truth::T* mask;
  Bitmask bitmask;
  Truth truth;

  PHI_INLINE void operator()() const {
    __shared__ Chunk chunk;
    const int count = truth.pack(mask, i64(blockIdx.x) * kChunk, chunk);
    uint4* to = reinterpret_cast<uint4*>(bitmask.chunks + blockIdx.x);
    for (int j = threadIdx.x; j < int(sizeof(Chunk) / 16); j += kThreads) {
      to[j] = reinterpret_cast<const uint4*>(&chunk)[j];
    }
    if (threadIdx.x == 0) bitmask.chunk_starts[blockIdx.x] = count;
  }
};

struct ScanChunks {
  i64* chunk_starts;
  i64* count;  // on the device, in mapped host memory, or null
  i64 chunks;

  PHI_INLINE void operator()() const {
    const i64 total = scan_in_place(chunk_starts, chunks);
    if (threadIdx.x == 0) {
      chunk_starts[chunks] = total;
      if (count) *count = total;
    }
  }
};
