#include "core/buffer.hpp"

#include <sys/mman.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/sysinfo.h>
#endif

#include "phi/errors.hpp"
#include "phi/process_limits.hpp"

namespace phi {

namespace {

double machine_bytes() {
#ifdef __linux__
  struct sysinfo info;
  if (sysinfo(&info) == 0) {
    const double unit = info.mem_unit;
    return std::min(info.totalram * unit, cgroup_memory_limit()) + info.totalswap * unit;
  }
#endif
  return 4.0 * sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);  // Elsewhere, swap grows on demand.
}

#ifdef MADV_HUGEPAGE
// A system that always uses huge pages needs no advice, and withdrawing it would turn them off.
const bool wants_advice =
    allows_huge_pages() &&
    read_file("/sys/kernel/mm/transparent_hugepage/enabled").find("[always]") == std::string::npos;
#endif

// From this size on, glibc maps fresh memory for each call, whose faults take a fifth of a sort.
constexpr int64_t kPooledFrom = 32 << 20;

}  // namespace

MemoryPool* scratch_pool = nullptr;

void require_within_memory(double bytes) {
  // Reading the limits costs under 1% of filling this much.
  if (bytes > 256 << 20 && bytes > machine_bytes()) throw OutOfMemory{bytes};
}

void* allocate_scratch(int64_t count, int64_t element_size) {
  require_within_memory(1.0 * count * element_size);
  const int64_t bytes = count * element_size;
  void* memory = scratch_pool && bytes >= kPooledFrom ? scratch_pool->allocate(bytes) : nullptr;
  if (!memory) memory = std::malloc(bytes);
  if (!memory) throw OutOfMemory{1.0 * bytes};
  return memory;
}

void free_scratch(void* memory) {
  scratch_pool && scratch_pool->size_of(memory) ? scratch_pool->release(memory) : std::free(memory);
}

HugePageAdvice advise_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  if (bytes < kHugePagesFrom || !wants_advice) return {};
  if (scratch_pool && scratch_pool->size_of(data)) return {};  // The pool's advice must stay.
  // A huge page spans one page of 8-byte page table entries. Only whole ones are advised, so no
  // memory outside the range becomes resident.
  const uintptr_t page = sysconf(_SC_PAGESIZE), huge = page / 8 * page;
  const uintptr_t address = reinterpret_cast<uintptr_t>(data);
  const uintptr_t first = (address + huge - 1) / huge * huge, end = (address + bytes) / huge * huge;
  if (first >= end) return {};
  // Reused memory has its pages already, and asking costs less than advising and withdrawing.
  unsigned char is_resident = 0;
  mincore(reinterpret_cast<void*>(end - page), page, &is_resident);
  if (is_resident & 1) return {};
  void* start = reinterpret_cast<void*>(first);
  if (madvise(start, end - first, MADV_HUGEPAGE) == 0) return {start, {end - first}};
#endif
  return {};
}

void WithdrawAdvice::operator()([[maybe_unused]] void* start) const {
#ifdef MADV_HUGEPAGE
  madvise(start, bytes, MADV_NOHUGEPAGE);
#endif
}

}  // namespace phi
