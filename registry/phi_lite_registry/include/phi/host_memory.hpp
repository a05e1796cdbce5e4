// What those who allocate host memory for a kernel share.
#pragma once

#include <cstdint>
#include <cstdlib>

namespace phi {

// It needs the GIL, as `getenv` does.
inline bool allows_huge_pages() {
  const char* setting = std::getenv("NUMPY_MADVISE_HUGEPAGE");
  return !setting || std::atoi(setting);
}

// The pool of registry/native/block_pool.hpp, as other modules see it.
class MemoryPool {
 public:
  // Returns memory that is aligned to 64 bytes, or null if the caller is to get it elsewhere.
  virtual void* allocate(size_t bytes) noexcept = 0;
  // Returns 0 for memory that is not the pool's.
  virtual size_t size_of(const void* data) noexcept = 0;
  virtual void release(void* data) noexcept = 0;
  // Raises the default bound on idle memory, since a model frees most of its tensors at each step.
  virtual void expect_tensors() = 0;
  // From now on, adds to these two the bytes that it gives out, and those that it maps anew.
  virtual void count_in(int64_t* served, int64_t* fresh) noexcept = 0;
};

// The address of every empty CPU tensor, since even a copy of no bytes may not be given null.
alignas(64) inline char no_elements[16];

inline void prepare_host_memory(char** data) {
  if (!*data) *data = no_elements;
}

}  // namespace phi
