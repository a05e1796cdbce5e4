#include "threads/parallel.hpp"

#include <vector>

#include "threads/cpu_count.hpp"
#include "threads/pool.hpp"

namespace phi {

std::atomic<int64_t> bytes_per_thread{512 << 10};

// Each seat owns a run of neighbouring chunks, which it takes from the front; when done, it
// steals from the back of the others. Threads so stay on different pages of a fresh output, where
// two faults on one huge page would each clear 2 MB.
class Schedule final : public Job {
 public:
  Schedule(const Work& work, int threads, void (*body)(void*, Ranges&), void* closure)
      : size_(work.size), body_(body), closure_(closure) {
    const int64_t share = ceil_div(size_, threads);
    chunk_ = round_up(std::max(ceil_div(share, kChunksPerSeat), std::min(work.preferred, share)),
                      work.multiple);
    const int64_t chunks = ceil_div(size_, chunk_);
    runs_ = std::vector<Run>(std::min<int64_t>(threads, chunks));
    for (int seat = 0; seat < seats(); ++seat) {
      runs_[seat].ends = Ends{static_cast<int32_t>(chunks * seat / seats()),
                              static_cast<int32_t>(chunks * (seat + 1) / seats())};
    }
  }

  int seats() const { return runs_.size(); }

  void run(int seat) override {
    Ranges ranges(*this, seat);
    body_(closure_, ranges);
  }

  bool take(int seat, Range& range) {
    for (int distance = 0; distance < seats(); ++distance) {
      std::atomic<Ends>& shared = runs_[(seat + distance) % seats()].ends;
      for (Ends ends = shared; ends.front < ends.back;) {
        Ends rest = ends;
        const int64_t chunk = distance == 0 ? rest.front++ : --rest.back;
        if (!shared.compare_exchange_weak(ends, rest)) continue;
        range.begin = chunk * chunk_;
        range.end = range.begin + std::min(chunk_, size_ - range.begin);
        return true;
      }
    }
    return false;
  }

 private:
  static constexpr int kChunksPerSeat = 16;

  struct alignas(8) Ends {
    int32_t front, back;
  };
  struct alignas(64) Run {
    std::atomic<Ends> ends;
  };

  int64_t size_, chunk_;
  std::vector<Run> runs_;
  void (*body_)(void*, Ranges&);
  void* closure_;
};

bool Ranges::next_shared(Range& range) { return schedule_->take(seat_, range); }

int thread_count(Call& call, double bytes) {
  constexpr int kMostPerCpu = 4;
  const int64_t least = bytes_per_thread.load(std::memory_order_relaxed);
  if (bytes < least) return 1;
  // Between a model's ops PyTorch's threads are spinning, and all of them join each parallel region
  // whether or not they have work.
  const int64_t grain = call.serves_pytorch() ? ceil_div(least, 8) : least;
  const bool is_alone = bytes < 2 * grain || call.threads == 1;
  const int library_limit = is_alone ? 0 : call.library_threads().limit;
  call.expect_long_work();
  if (is_alone) return 1;
  const int allowed = call.threads > 0 ? std::min(call.threads, kMostPerCpu * usable_cpus())
                                       : default_threads(library_limit);
  return std::min<double>(allowed, bytes / grain);
}

void run_shared(Call& call, const Work& work, int threads, void (*body)(void*, Ranges&),
                void* closure) {
  Schedule schedule(work, threads, body, closure);
  const Threads library = call.library_threads();
  // The `threads` option may ask for more than the library has.
  run_job(schedule, schedule.seats(), threads <= library.limit ? library.parallel_for : nullptr);
}

}  // namespace phi
