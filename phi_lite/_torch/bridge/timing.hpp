// Measures the time in the calls that pass a gate, for the report.
#pragma once

#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <list>
#include <mutex>
#include <optional>
#include <utility>

namespace phi::bridge {

// One of the counters of _torch/tally.py.
struct Counter {
  void add(int64_t amount) { value.fetch_add(amount, std::memory_order_relaxed); }

  std::atomic<int64_t> value;
};

// The time, in nanoseconds, in one op's declined calls or in its taken calls. `TIME_LABELS` in
// report.py has the same order.
struct Times {
  Counter on_cpu, gpu_calls, sampled_time, sampled_calls;
};

// Picks the calls on a GPU that are timed, since recording two events costs more than declining a
// call. Each size is sampled separately, so that a few large calls are not lost among small ones.
class Sampler {
 public:
  // Returns the number of calls that this one stands for, or 0 if it is not to be timed. The first
  // 15 are all timed, then about four each time that the count doubles, and from 512 one in 127.
  // The stride is odd, so that a loop of two or four calls does not have the same one picked.
  int weight(unsigned size_class) {
    const uint64_t seen = ++seen_[size_class % std::size(seen_)];
    const int stride = std::clamp<uint64_t>(std::bit_floor(seen) / 4, 2, 128) - 1;
    return seen % stride ? 0 : stride;
  }

  void reset() { std::fill(std::begin(seen_), std::end(seen_), 0); }

 private:
  std::atomic<uint64_t> seen_[64] = {};
};

// Returns the flag that enables an event's timing, which newer releases of PyTorch have renamed.
template <class Flag = c10::EventFlag>
constexpr Flag timing_flag() {
  if constexpr (requires { Flag::TIMING; }) {
    return Flag::TIMING;
  } else {
    return Flag::BACKEND_DEFAULT;
  }
}

// Two events around one call on a GPU. Nothing waits for them: a later sample, or the report, reads
// those that have completed. After a CUDA error they are dropped, and PyTorch reports the error.
//
// Each use of an event is under a DeviceGuard. Without one, c10 switches back to the current device
// with cudaSetDevice, which creates a context on GPU 0 in a program that only uses another GPU.
class GpuSample {
 public:
  // Returns nothing during a graph capture, where an event would become a part of the graph.
  static std::optional<GpuSample> start(c10::Device device, int weight) try {
    const c10::DeviceGuard guard(device);
    const c10::Stream stream = c10::impl::VirtualGuardImpl(device.type()).getStream(device);
    int is_capturing = 0;
    if (!driver().is_capturing || driver().is_capturing(stream.native_handle(), &is_capturing) ||
        is_capturing || collect() >= kMostPending) {
      return std::nullopt;
    }
    return GpuSample(stream, weight);
  } catch (const std::exception&) {
    return std::nullopt;
  }

  static void finish(GpuSample sample, Times& times) try {
    const c10::DeviceGuard guard(sample.stream_.device());
    sample.end_.record(sample.stream_);
    sample.times_ = &times;
    const std::lock_guard lock(mutex_);
    owner_ = getpid();
    pending_->push_back(std::move(sample));
  } catch (const std::exception&) {
  }

  // Adds the samples that have ended to their counters, and returns how many are left.
  static size_t collect() {
    if (owner_ != getpid()) return 0;  // A forked child may not touch its parent's events.
    std::unique_lock lock(mutex_);
    std::list<GpuSample> samples = std::exchange(*pending_, {});
    lock.unlock();  // With PyTorch's GPU trace on, an event waits for the GIL.
    // In the default mode, a query would break a capture that is under way on any other stream.
    int mode = kRelaxedCapture;
    if (!samples.empty() && !driver().exchange_capture_mode(&mode)) {
      while (!samples.empty() && samples.front().add_if_ended()) samples.pop_front();
      driver().exchange_capture_mode(&mode);
    }
    lock.lock();
    pending_->splice(pending_->begin(), samples);
    return pending_->size();
  }

 private:
  static constexpr size_t kMostPending = 1024;
  static constexpr int kRelaxedCapture = 2;

  // The bridge is built with no CUDA toolkit, and c10 has no way to change the capture mode.
  struct Driver {
    int (*is_capturing)(void* stream, int* status) = nullptr;
    int (*exchange_capture_mode)(int* mode) = nullptr;
  };

  static const Driver& driver() {
    static const Driver found = [] {
      void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
      if (!library) return Driver{};
      return Driver{
          reinterpret_cast<int (*)(void*, int*)>(dlsym(library, "cuStreamIsCapturing")),
          reinterpret_cast<int (*)(int*)>(dlsym(library, "cuThreadExchangeStreamCaptureMode"))};
    }();
    return found;
  }

  GpuSample(c10::Stream stream, int weight) : stream_(stream), weight_(weight) {
    start_.record(stream);
  }

  bool add_if_ended() try {
    const c10::DeviceGuard guard(stream_.device());
    if (!end_.query()) return false;
    const c10::Event start = std::move(start_), end = std::move(end_);  // Freed under the guard.
    times_->sampled_time.add(start.elapsedTime(end) * 1e6 * weight_);
    times_->sampled_calls.add(weight_);
    return true;
  } catch (const std::exception&) {
    return true;
  }

  static inline std::mutex mutex_;
  static inline std::atomic<pid_t> owner_ = 0;
  // Never destroyed, since CUDA may have shut down by then.
  static std::list<GpuSample>* const pending_;

  c10::Stream stream_;
  int weight_;
  c10::Event start_{stream_.device_type(), timing_flag()};
  c10::Event end_{stream_.device_type(), timing_flag()};
  Times* times_ = nullptr;
};

inline std::list<GpuSample>* const GpuSample::pending_ = new std::list<GpuSample>;

// Times one call on a CPU, less the calls that it makes through other gates.
class CpuTimer {
 public:
  // `times` has the declined calls, and then those that were taken.
  explicit CpuTimer(Times* times) : times_(times) {}

  ~CpuTimer() {
    const std::chrono::nanoseconds elapsed = Clock::now() - start_;
    times_[was_taken].on_cpu.add((elapsed - nested_).count());
    if ((innermost_ = outer_)) outer_->nested_ += elapsed;
  }

  bool was_taken = false;

 private:
  using Clock = std::chrono::steady_clock;
  static inline thread_local CpuTimer* innermost_ = nullptr;

  Times* const times_;
  CpuTimer* const outer_ = std::exchange(innermost_, this);
  std::chrono::nanoseconds nested_{0};
  const Clock::time_point start_ = Clock::now();
};

// Times one call on a GPU if it is sampled, including the calls that it makes through other gates.
class GpuTimer {
 public:
  GpuTimer(Times* times, Sampler& sampler, c10::Device device, unsigned size_class)
      : times_(times) {
    if (is_nested_) return;
    if (const int weight = sampler.weight(size_class)) sample_ = GpuSample::start(device, weight);
  }

  ~GpuTimer() {
    if (is_nested_) return;
    is_timing_ = false;
    times_[was_taken].gpu_calls.add(1);
    if (sample_) GpuSample::finish(std::move(*sample_), times_[was_taken]);
  }

  bool was_taken = false;

 private:
  static inline thread_local bool is_timing_ = false;

  Times* const times_;
  const bool is_nested_ = std::exchange(is_timing_, true);
  std::optional<GpuSample> sample_;
};

}  // namespace phi::bridge
