// Uninitialised scratch memory.
#pragma once

#include <cstdint>
#include <cstdlib>

namespace phi {

// Throws OutOfMemory for more than the machine's memory and swap. A system that always overcommits
// would grant that, and kill the process as it fills it.
void require_within_memory(double bytes);

// Throws OutOfMemory. The result goes to `std::free`.
void* allocate_scratch(int64_t count, int64_t element_size);

template <class T>
class Buffer {
 public:
  Buffer() {}
  explicit Buffer(int64_t count) { reserve(count); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { std::free(heap_); }

  // Makes room for `count` elements; the old ones may be lost.
  T* reserve(int64_t count) {
    if (count > capacity_) {
      void* larger = allocate_scratch(count, sizeof(T));
      std::free(heap_);
      heap_ = larger;
      data_ = static_cast<T*>(larger);
      capacity_ = count;
    }
    return data_;
  }

  T* data() const { return data_; }
  T& operator[](int64_t i) const { return data_[i]; }

 private:
  static constexpr int64_t kInline = 256 / sizeof(T);  // Spares tiny calls a malloc.
  alignas(16) char inline_[256];
  T* data_ = reinterpret_cast<T*>(inline_);
  void* heap_ = nullptr;
  int64_t capacity_ = kInline;
};

}  // namespace phi
