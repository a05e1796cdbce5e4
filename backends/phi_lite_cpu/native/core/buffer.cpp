#include "core/buffer.hpp"

#include <sys/mman.h>

#include "core/errors.hpp"

namespace phi {

void* allocate_scratch(int64_t count, int64_t element_size) {
  int64_t bytes;
  void* memory = __builtin_mul_overflow(count, element_size, &bytes) ? nullptr : std::malloc(bytes);
  if (!memory) throw OutOfMemory{static_cast<double>(count) * element_size};
#ifdef MADV_HUGEPAGE
  // Faulting in small pages would cost more than the kernel's own work.
  constexpr uintptr_t kHugePage = 2 << 20;
  if (static_cast<uintptr_t>(bytes) >= 2 * kHugePage) {
    const uintptr_t start = reinterpret_cast<uintptr_t>(memory);
    const uintptr_t first = (start + kHugePage - 1) & ~(kHugePage - 1);
    madvise(reinterpret_cast<void*>(first), (start + bytes - first) & ~(kHugePage - 1),
            MADV_HUGEPAGE);
  }
#endif
  return memory;
}

}  // namespace phi
