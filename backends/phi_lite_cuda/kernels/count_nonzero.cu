// `count_nonzero`. When several blocks (`parts`) share a count, they add to a zeroed output.
#include "layout.cuh"
#include "scan.cuh"

template <class T, class Layout>
struct Counting {
  const T* x;
  u64* out;
  u64 magnitude;
  u64 repeats;  // the size of the broadcast axes that are counted without being read
  u32 parts, blocks_per_part;
  i64 width_bits;  // log2 of the threads that read side by side
  Layout kept, reduced;

  PHI_INLINE void emit(i64 position, u64 count) const {
    if (position >= kept.size) return;
    if (parts == 1) {
      out[position] = count * repeats;
    } else {
      atomicAdd(out + position, count * repeats);
    }
  }
};

// For a reduced axis that is innermost in memory: up to a warp, or the whole block, per count.
template <class T, int kLanes, class Layout>
struct CountRows {
  Counting<T, Layout> job;

  PHI_INLINE void operator()() const {
    constexpr int kDepth = 4;
    const int bits = int(job.width_bits), width = 1 << bits, member = threadIdx.x & (width - 1);
    const i64 part = blockIdx.x / job.blocks_per_part;
    const i64 row = (i64(blockIdx.x % job.blocks_per_part) * kThreads + threadIdx.x) >> bits;
    u64 count = 0;
    if (row < job.kept.size) {
      const T* base = job.x + job.kept.offset(row);
      const i64 span = width * kLanes * kDepth;
      for (i64 at = part * span + member * kLanes; at < job.reduced.size; at += job.parts * span) {
        Pack<T, kLanes> packs[kDepth];
#pragma unroll
        for (int j = 0; j < kDepth; ++j) {
          packs[j] = job.reduced.template load<kLanes>(base, at + j * width * kLanes);
        }
#pragma unroll
        for (int j = 0; j < kDepth; ++j) count += __popc(truth_bits(packs[j], job.magnitude));
      }
    }
    if (width == kThreads) {
      count = block_prefix(count).total;
    } else {
      for (int half = width / 2; half; half /= 2) count += __shfl_down_sync(kAllLanes, count, half);
    }
    if (member == 0) job.emit(row, count);
  }
};

// For a kept axis that is innermost in memory: each thread follows `kLanes` columns down.
template <class T, int kLanes, class Layout>
struct CountColumns {
  Counting<T, Layout> job;

  PHI_INLINE void operator()() const {
    constexpr int kDepth = 4;
    __shared__ u64 sums[kLanes][kThreads];
    const int bits = int(job.width_bits), width = 1 << bits, height = kThreads >> bits;
    const i64 part = blockIdx.x / job.blocks_per_part;
    const i64 column =
        (i64(blockIdx.x % job.blocks_per_part) * width + (threadIdx.x & (width - 1))) * kLanes;
    const i64 span = height * kDepth;
    u32 counts[kLanes] = {};
    for (i64 at = part * span + (threadIdx.x >> bits); at < job.reduced.size;
         at += job.parts * span) {
      Pack<T, kLanes> packs[kDepth];
#pragma unroll
      for (int j = 0; j < kDepth; ++j) {
        const i64 row = at + j * height;
        if (row < job.reduced.size) {
          packs[j] = job.kept.template load<kLanes>(job.x + job.reduced.offset(row), column);
        }
      }
#pragma unroll
      for (int j = 0; j < kDepth; ++j) {
        const u32 truth = truth_bits(packs[j], job.magnitude);
#pragma unroll
        for (int c = 0; c < kLanes; ++c) counts[c] += truth >> c & 1;
      }
    }
#pragma unroll
    for (int c = 0; c < kLanes; ++c) sums[c][threadIdx.x] = counts[c];
    for (u32 half = kThreads / 2; half >= u32(width); half /= 2) {
      __syncthreads();
      if (threadIdx.x < half) {
        for (int c = 0; c < kLanes; ++c) sums[c][threadIdx.x] += sums[c][threadIdx.x + half];
      }
    }
    if (threadIdx.x < u32(width)) {
      for (int c = 0; c < kLanes; ++c) job.emit(column + c, sums[c][threadIdx.x]);
    }
  }
};
