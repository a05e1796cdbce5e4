// Keeps the memory of large arrays and tensors for reuse. Faulting in fresh pages takes longer than
// most kernels take to fill them.
//
// Blocks are cut from one range of addresses, and merge when they are freed, so memory serves any
// later size. Only the huge pages under live blocks, and a bounded number of idle ones, are mapped.
#pragma once

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <string_view>

#include "free_ranges.hpp"
#include "phi/background_thread.hpp"
#include "phi/host_memory.hpp"
#include "phi/process_limits.hpp"
#include "phi/view.hpp"

namespace phi {

// No method needs the GIL. The one instance is never destroyed, since arrays may outlive it.
class BlockPool final : public MemoryPool {
 public:
  // NumPy's results are pooled from this size, which is where NumPy asks for huge pages.
  static constexpr size_t kLargeBlock = 4 << 20;

  static BlockPool& instance() {
    static BlockPool* const pool = new BlockPool;
    return *pool;
  }

  bool could_keep(double bytes) const { return bytes <= idle_limit_; }

  void expect_tensors() override {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (!chosen_limit_) idle_limit_ = memory_ / 4;
    spare_ = kSpareForTensors;
  }

  void count_in(int64_t* served, int64_t* fresh) noexcept override {
    const std::lock_guard<std::mutex> lock(mutex_);
    served_ = served, fresh_ = fresh;
  }

  void* allocate(size_t bytes) noexcept override {
    if (idle_limit_ == 0 || bytes == 0) return nullptr;
    const std::lock_guard<std::mutex> lock(mutex_);
    const size_t size = round_up(std::min(bytes, 2 * memory_), kAlignment);
    const auto start = bytes <= size && find_addresses() ? ranges_.take(size) : std::nullopt;
    if (start) {
      const Pages pages = pages_for(*start, size);
      pages_.resize(std::max(pages_.size(), pages.end));
      for (size_t at = pages.begin; at < pages.end; ++at) {
        if (pages_[at].is_idle()) --idle_pages_;
        ++pages_[at].blocks;
      }
      live_ += size;
      const size_t mapped_before = mapped_pages_;
      if (map_missing(pages)) {
        if (served_) *served_ += size, *fresh_ += (mapped_pages_ - mapped_before) * kHugePage;
        peak_ = std::max(peak_, live_);
        unmap_idle(allowed_idle_pages());
        if (mapped_pages_ > most_mapped_pages_) most_mapped_pages_ = mapped_pages_, empty_gaps();
        return base_ + *start;
      }
      vacate(*start);
    }
    unmap_idle(0);  // The caller turns to another allocator, which may need the room.
    return nullptr;
  }

  size_t size_of(const void* data) noexcept override {
    const char* const base = base_;
    if (!base || size_t(static_cast<const char*>(data) - base) >= 2 * memory_) return 0;
    const std::lock_guard<std::mutex> lock(mutex_);
    return ranges_.size_at(static_cast<const char*>(data) - base);
  }

  void release(void* data) noexcept override {
    const std::lock_guard<std::mutex> lock(mutex_);
    const size_t start = static_cast<char*>(data) - base_, size = ranges_.size_at(start);
    if (size >= kLargeBlock) make_room_for_others();
    vacate(start);
    if ((size >= kLargeBlock && is_under_ulimit()) || !start_trimmer()) return unmap_idle(0);
    unmap_idle(allowed_idle_pages());
    // A size that has been freed before is a sign of a loop.
    if (std::exchange(was_freed_[int(4 * std::log2(size))], true)) return;
    let_system_reclaim(pages_under(start, size), [](const Page&) { return true; });
  }

 private:
  // Idle time counts in the trimmer's ticks, so a process that was stopped has lost none of it.
  static constexpr std::chrono::milliseconds kTick{250};
  static constexpr int kTicksToReclaim = 2, kTicksToUnmap = 4;
  // A process that has imported PyTorch holds over 200 MiB, and so can afford this much for gaps.
  static constexpr size_t kSpareForTensors = 16 << 20;
  static constexpr size_t kHugePage = 2 << 20, kAlignment = 64;

  struct Page {
    bool is_idle() const { return is_mapped && blocks == 0; }

    int64_t idle_since = 0;
    int blocks = 0;  // The live ones that lie on it.
    bool is_mapped = false, is_reclaimable = false;
  };
  struct Pages {
    size_t begin, end;
  };
  enum class TrimmerState { kEnded, kRunning, kAskedToEnd };

  BlockPool() {
    const auto unlock = [] { instance().mutex_.unlock(); };
    const auto unlock_in_child = [] {
      instance().peak_ = instance().live_;  // A worker must not keep what its parent once needed.
      instance().mutex_.unlock();
    };
    pthread_atfork([] { instance().empty_and_lock(); }, unlock, unlock_in_child);
  }

  // Ends the trimmer before a fork. Both processes would have to copy each idle page that they
  // reused, so those are of no use afterwards.
  void empty_and_lock() {
    std::unique_lock<std::mutex> lock(mutex_);
    while (trimmer_state_ != TrimmerState::kEnded) {
      trimmer_state_ = TrimmerState::kAskedToEnd;
      trimmer_changed_.notify_all();
      trimmer_changed_.wait(lock);
    }
    trimmer_.join();
    lock.release();
  }

  // `phi-lite doctor` reports a value that is not a number.
  static std::optional<size_t> read_limit() {
    const char* setting = std::getenv("PHI_LITE_POOL_MB");
    const std::string_view text = setting ? setting : "";
    if (text.empty() || text.find_first_not_of("0123456789") != text.npos) return std::nullopt;
    return std::min(std::strtoull(setting, nullptr, 10), 1ull << 30) << 20;
  }

  // `ulimit -v` and `-d` count idle pages, and other allocators cannot ask for them back. So under
  // such a limit, which the program may set at any time, the pool keeps nothing.
  static bool is_under_ulimit() { return std::isfinite(mapping_limit()); }

  // Returns 0 where there is no /proc.
  static size_t resident_bytes() {
    size_t pages = 0;
    std::sscanf(read_file("/proc/self/statm").c_str(), "%*s %zu", &pages);
    return pages * sysconf(_SC_PAGESIZE);
  }

  static char* map_at(void* wanted, size_t bytes, int access, int flags = 0) {
    void* found = mmap(wanted, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    return found == MAP_FAILED ? nullptr : static_cast<char*>(found);
  }

  // Finds a gap without holding on to it, since that would count against `ulimit -v`. Linux fills
  // a gap from its top, and we use the lower half.
  bool find_addresses() {
    if (base_) return true;
    char* const gap = is_under_ulimit() ? nullptr : map_at(nullptr, 4 * memory_, PROT_NONE);
    if (!gap) return idle_limit_ = 0, false;
    munmap(gap, 4 * memory_);
    most_other_pages_ = resident_bytes() / kHugePage;
    base_ = gap + -reinterpret_cast<uintptr_t>(gap) % kHugePage;
    return true;
  }

  static Pages pages_under(size_t start, size_t size) {
    return {start / kHugePage, (start + size - 1) / kHugePage + 1};
  }

  // Vector code may read a little past the end of an array, which malloc's headers let it do.
  static Pages pages_for(size_t start, size_t size) {
    return pages_under(start, size + kAlignment);
  }

  // Calls `action(address, bytes)` for each run of the pages that `select` picks and may update.
  template <class Select, class Action>
  void for_runs(Pages pages, Select select, Action action) {
    for (size_t at = pages.begin, first = at; at <= pages.end; ++at) {
      if (at < pages.end && select(pages_[at])) continue;
      if (first < at) action(base_ + first * kHugePage, (at - first) * kHugePage);
      first = at + 1;
    }
  }

  bool map_missing(Pages pages) {
    bool has_all = true;
    const auto is_missing = [](Page& page) { return page.is_reclaimable = false, !page.is_mapped; };
    for_runs(pages, is_missing, [&](char* address, size_t bytes) {
      char* const found =
          is_under_ulimit() ? nullptr : map_at(address, bytes, PROT_READ | PROT_WRITE);
      if (found != address) {
        if (found) munmap(found, bytes);  // Something else lies there by now.
        has_all = false;
        return;
      }
#ifdef MADV_HUGEPAGE
      if (allows_huge_pages_) madvise(address, bytes, MADV_HUGEPAGE);
#endif
      const Pages run = pages_under(address - base_, bytes);
      for (size_t at = run.begin; at < run.end; ++at) pages_[at].is_mapped = true;
      mapped_pages_ += run.end - run.begin;
      move_surplus_to(run);
    });
    return has_all;
  }

  void vacate(size_t start) {
    const size_t size = ranges_.give_back(start);
    const Pages pages = pages_for(start, size);
    for (size_t at = pages.begin; at < pages.end; ++at) {
      --pages_[at].blocks;
      if (pages_[at].is_idle()) ++idle_pages_, pages_[at].idle_since = ticks_;
    }
    live_ -= size;
    freed_into_gaps_ += size;
    last_freed_ = ticks_;
  }

  // What gaps between blocks may add to the most that has been live. It is nothing for a program
  // that nears the end of its memory.
  size_t slack() const {
    const size_t peak = std::max(peak_, live_), safe = memory_ / 4 * 3;
    return std::min(peak / 16 + spare_, safe - std::min(safe, peak));
  }

  // Whether the pages of live blocks hold much besides them that may still be resident.
  bool has_large_gaps() const {
    const size_t large = std::max(slack(), 8 * kHugePage);
    return freed_into_gaps_ > large && (mapped_pages_ - idle_pages_) * kHugePage - live_ > large;
  }

  // Gives back the free parts of pages that live blocks lie on. That breaks up their huge pages, so
  // it waits for a new peak or a pause, and a loop meets neither.
  void empty_gaps() {
    if (!has_large_gaps()) return;
    freed_into_gaps_ = 0;
    const size_t small_page = sysconf(_SC_PAGESIZE);
    const auto empty = [&](size_t begin, size_t end) {
      if (begin < end && begin / kHugePage < pages_.size() && pages_[begin / kHugePage].blocks) {
        madvise(base_ + begin, end - begin, MADV_DONTNEED);
      }
    };
    ranges_.for_free(small_page, [&](size_t start, size_t size) {
      const size_t begin = round_up(start, small_page),
                   end = (start + size) / small_page * small_page;
      const size_t first_end = std::min(end, (begin / kHugePage + 1) * kHugePage);
      empty(begin, first_end);
      empty(std::max(first_end, end / kHugePage * kHugePage), end);
    });
  }

  // Other allocators cannot reuse idle pages. So these go, by as much as the rest of the process
  // has grown past its own peak, as it does while a model moves to shared memory.
  void make_room_for_others() {
    if (idle_pages_ * kHugePage <= slack()) return;
    const size_t resident = resident_bytes() / kHugePage;
    const size_t others = resident - std::min(resident, mapped_pages_);
    if (others <= most_other_pages_) return;
    const size_t growth = others - std::exchange(most_other_pages_, others);
    unmap_idle(idle_pages_ - std::min(idle_pages_, growth));
  }

  size_t allowed_idle_pages() const {
    const size_t allowed = ceil_div(std::max(peak_, live_) + slack(), kHugePage);
    const size_t needed = mapped_pages_ - idle_pages_;
    return std::min(allowed - std::min(allowed, needed), idle_limit_ / kHugePage);
  }

  // Idle pages that are scattered between blocks replace fresh ones, and so spare their faults.
  void move_surplus_to([[maybe_unused]] Pages fresh) {
#ifdef MREMAP_FIXED
    // Each page that moves becomes a mapping of its own, and Linux allows 65,530 of those.
    if (mapped_pages_ > 16384) return;
    for (size_t from = pages_.size();
         fresh.begin < fresh.end && idle_pages_ > allowed_idle_pages();) {
      if (!pages_[--from].is_idle()) continue;
      char *const source = base_ + from * kHugePage, *const target =
                                                         base_ + fresh.begin++ * kHugePage;
      if (mremap(source, kHugePage, kHugePage, MREMAP_MAYMOVE | MREMAP_FIXED, target) != target) {
        map_at(target, kHugePage, PROT_READ | PROT_WRITE, MAP_FIXED);  // It may be gone by now.
        return;
      }
      forget(pages_[from]);
    }
#endif
  }

  void forget(Page& idle) {
    idle = {};
    --idle_pages_;
    --mapped_pages_;
  }

  // Low addresses are the first to be reused, so those are the ones that stay.
  void unmap_idle(size_t kept) {
    if (idle_pages_ <= kept) return;
    size_t seen = 0;
    unmap_idle_if([&](const Page&) { return ++seen > kept; });
  }

  template <class Select>
  void unmap_idle_if(Select select) {
    const auto take = [&](Page& page) {
      return page.is_idle() && select(page) && (forget(page), true);
    };
    for_runs({0, pages_.size()}, take, munmap);
  }

  // Lets the system take idle pages when memory is short. Reusing them then takes up to 1.4 times
  // as long, or twice with small pages (measured on a Xeon, with results of 4 to 64 MiB). So those
  // that a loop reuses are left alone until the loop pauses.
  template <class Select>
  void let_system_reclaim([[maybe_unused]] Pages pages, [[maybe_unused]] Select select) {
#ifdef MADV_FREE
    const auto mark = [&](Page& page) {
      return page.is_idle() && select(page) && !std::exchange(page.is_reclaimable, true);
    };
    for_runs(pages, mark, [](char* address, size_t bytes) { madvise(address, bytes, MADV_FREE); });
#endif
  }

  bool has_memory_to_trim() const { return idle_pages_ > 0 || has_large_gaps(); }

  bool start_trimmer() {
    if (trimmer_state_ != TrimmerState::kEnded || !has_memory_to_trim()) return true;
    if (!trimmer_.start([](void*) { instance().run_trimmer(); }, nullptr)) return false;
    trimmer_state_ = TrimmerState::kRunning;
    return true;
  }

  // The thread lives only while there is memory to give back.
  void run_trimmer() {
    const auto must_end = [&] { return trimmer_state_ == TrimmerState::kAskedToEnd; };
    std::unique_lock<std::mutex> lock(mutex_);
    while (has_memory_to_trim()) {
      if (trimmer_changed_.wait_for(lock, kTick, must_end)) {
        unmap_idle(0);
        break;
      }
      if (is_under_ulimit()) unmap_idle(0);
      ++ticks_;
      make_room_for_others();
      unmap_idle_if([&](const Page& page) { return ticks_ - page.idle_since >= kTicksToUnmap; });
      let_system_reclaim({0, pages_.size()}, [&](const Page& page) {
        return ticks_ - page.idle_since >= kTicksToReclaim;
      });
      if (ticks_ - last_freed_ >= kTicksToUnmap) empty_gaps();
    }
    was_freed_ = {};
    trimmer_state_ = TrimmerState::kEnded;
    trimmer_changed_.notify_all();
  }

  const size_t memory_ =
      std::min(1.0 * sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), cgroup_memory_limit());
  const std::optional<size_t> chosen_limit_ = read_limit();
  const bool allows_huge_pages_ = allows_huge_pages();
  std::atomic<size_t> idle_limit_ =
      chosen_limit_.value_or(std::min<size_t>(512 << 20, memory_ / 16));
  std::atomic<char*> base_ = nullptr;
  std::mutex mutex_;  // Guards all below.
  FreeRanges ranges_{2 * memory_};
  std::vector<Page> pages_;
  size_t live_ = 0, peak_ = 0, mapped_pages_ = 0, idle_pages_ = 0;
  int64_t *served_ = nullptr, *fresh_ = nullptr;
  size_t spare_ = 0, most_mapped_pages_ = 0, most_other_pages_ = 0;
  size_t freed_into_gaps_ = 0;  // Since they were last emptied.
  int64_t ticks_ = 0, last_freed_ = 0;
  std::array<bool, 256> was_freed_{};  // By size, in four steps to each power of two.
  BackgroundThread trimmer_;
  TrimmerState trimmer_state_ = TrimmerState::kEnded;
  std::condition_variable trimmer_changed_;
};

}  // namespace phi
