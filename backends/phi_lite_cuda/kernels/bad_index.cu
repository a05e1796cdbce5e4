// Finds the index to name in an error. Each block reports the first bad one that it saw.
#include "index.cuh"

template <class Layout, int kDepth>
struct FindBadIndex {
  struct Finding {
    u64 position;  // all ones if there is none
    i64 value;
  };

  const void* index;
  Finding* findings;
  i32 depth, is_int64;
  i64 clips;  // then only an empty axis makes an index bad
  Layout layout;
  i64 sizes[kDepth];

  PHI_INLINE void operator()() const {
    constexpr u64 kNone = ~0ull;
    __shared__ u64 first;
    if (threadIdx.x == 0) first = kNone;
    __syncthreads();
    Finding own = {kNone, 0};
    for (i64 at = grid_thread(); at < layout.size; at += i64(gridDim.x) * kThreads) {
      const i64 value = read_index(index, layout.offset(at), is_int64), size = sizes[at % depth];
      if (clips ? size == 0 : value < -size || value >= size) {
        own = {u64(at), value};
        atomicMin(&first, own.position);
        break;
      }
    }
    __syncthreads();
    if (first == kNone ? threadIdx.x == 0 : first == own.position) findings[blockIdx.x] = own;
  }
};
