// Uninitialised scratch memory, and what large allocations need.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>

#include "phi/host_memory.hpp"

namespace phi {

// Throws OutOfMemory for more than the memory of the machine or the container, plus swap. The
// system may grant that, and kill the process as it fills it.
void require_within_memory(double bytes);

// It is set before any call.
extern MemoryPool* scratch_pool;

// Throws OutOfMemory.
void* allocate_scratch(int64_t count, int64_t element_size);
void free_scratch(void* memory);

// Faulting in small pages takes five times as long as a kernel's own work. NumPy asks for huge ones
// from the same size on.
constexpr int64_t kHugePagesFrom = 4 << 20;

struct WithdrawAdvice {
  void operator()(void* start) const;
  size_t bytes;
};
// Asks for huge pages while it lives. Advice that stayed would apply to whatever malloc put there
// next. Pages that were faulted in meanwhile remain huge.
using HugePageAdvice = std::unique_ptr<void, WithdrawAdvice>;
HugePageAdvice advise_huge_pages(void* data, int64_t bytes);

template <class T>
class Buffer {
 public:
  Buffer() {}
  explicit Buffer(int64_t count) { reserve(count); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { release(); }

  // Makes room for `count` elements; the old ones may be lost.
  T* reserve(int64_t count) {
    if (count > capacity_) {
      void* larger = allocate_scratch(count, sizeof(T));
      release();
      advice_ = advise_huge_pages(larger, count * sizeof(T));
      heap_ = larger;
      data_ = static_cast<T*>(larger);
      capacity_ = count;
    }
    return data_;
  }

  T* data() const { return data_; }
  T& operator[](int64_t i) const { return data_[i]; }

 private:
  void release() {
    advice_.reset();
    if (heap_) free_scratch(heap_);
  }

  static constexpr int64_t kInline = 256 / sizeof(T);  // Spares tiny calls a malloc.
  alignas(16) char inline_[256];
  T* data_ = reinterpret_cast<T*>(inline_);
  void* heap_ = nullptr;
  HugePageAdvice advice_;
  int64_t capacity_ = kInline;
};

}  // namespace phi
