// PyTorch's allocator of CPU tensors under `accelerate`. Large ones come from phi-lite's pool.
#pragma once

#include <c10/core/CPUAllocator.h>

#include <atomic>

#include "phi/host_memory.hpp"

namespace phi::bridge {

class PooledAllocator final : public c10::Allocator {
 public:
  // Null turns the pool off. The allocator stays, since oneDNN gives a raw pointer back to
  // whichever allocator is current, and only this one can tell where a pointer came from.
  static void use(MemoryPool* pool) {
    if (pool && c10::GetCPUAllocator() == usual()) {
      pool_ = pool;
      pool->expect_tensors();
      c10::SetCPUAllocator(new PooledAllocator);
    }
    is_on_ = pool != nullptr;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* const data = bytes >= kSmallest && is_on_ ? pool_->allocate(bytes) : nullptr;
    if (!data) return usual()->allocate(bytes);  // It also raises the error that users know.
    show_to_malloc(bytes);
    c10::profiledCPUMemoryReporter().New(data, bytes);
    return {data, data, release, c10::Device(c10::kCPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override {
    return [](void* data) { pool_->size_of(data) ? release(data) : usual()->raw_deallocate(data); };
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  // Larger tensors would make glibc's heap grow and shrink, which faults their pages in again.
  static constexpr size_t kSmallest = 64 << 10;

  static c10::Allocator* usual() { return c10::GetDefaultCPUAllocator(); }

  // glibc keeps freed memory up to twice the largest block that it has seen freed, of at most 32
  // MiB. Kernels that take scratch memory from malloc, as PyTorch's radix sort does, would fault it
  // in on every call if glibc saw none of the tensors. The block is never touched.
  static void show_to_malloc(size_t bytes) {
    static std::atomic<size_t> largest = 0;
    if (bytes <= largest || bytes >= 32 << 20) return;
    largest = bytes;
    void* volatile block = std::malloc(bytes);
    std::free(block);
  }

  static void release(void* data) {
    c10::profiledCPUMemoryReporter().Delete(data);
    pool_->release(data);
  }

  static inline MemoryPool* pool_ = nullptr;
  static inline std::atomic<bool> is_on_ = false;
};

}  // namespace phi::bridge
