// Drives bridge/timing.hpp against a GPU that is only a clock. It is built as a stand-in for
// libcuda.so.1, and `check` aborts on a wrong answer.
#include <cassert>
#include <future>

#include "timing.hpp"

using namespace phi::bridge;

namespace {

// In milliseconds: the work that has been queued, and the part of it that has run.
double queued = 0, finished = 0;
int capture_status = 0, capture_mode = 0, events = 0;
bool reports_at_destroy = true;
// The calls are on GPU 1. CUDA would make a context on GPU 0 if an event were used from there.
c10::Device current(c10::kCUDA, 0);

// The methods that would wait are not overridden, so they throw.
struct Gpu final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return c10::kCUDA; }
  c10::DeviceIndex deviceCount() const noexcept override { return 2; }
  c10::Device getDevice() const override { return current; }
  c10::Device exchangeDevice(c10::Device to) const override { return std::exchange(current, to); }
  void setDevice(c10::Device to) const override { current = to; }
  void uncheckedSetDevice(c10::Device to) const noexcept override { current = to; }
  c10::Stream exchangeStream(c10::Stream to) const override { return to; }
  c10::Stream getStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::DEFAULT, device);
  }
  void* getStreamNativeHandle(const c10::Stream) const override { return nullptr; }

  void record(void** event, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {
    assert(!capture_status && current.index() == 1);
    *event = new double(queued), ++events;
  }
  bool queryEvent(void* event) const override {
    assert(capture_mode == 2 && current.index() == 1);
    return *static_cast<double*>(event) <= finished;
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    return *static_cast<double*>(end) - *static_cast<double*>(start);
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    assert(current.index() == 1);
    // With PyTorch's GPU trace on, this waits for the GIL, whose holder may be writing a report.
    if (std::exchange(reports_at_destroy, false)) {
      auto report = std::async(std::launch::async, GpuSample::collect);
      assert(report.wait_for(std::chrono::seconds(20)) == std::future_status::ready);
    }
    delete static_cast<double*>(event);
  }
};

double milliseconds(const Times& times) {
  return 1e-6 * times.gpu_calls.value * times.sampled_time.value / times.sampled_calls.value;
}

}  // namespace

extern "C" int cuStreamIsCapturing(void*, int* status) { return *status = capture_status, 0; }
extern "C" int cuThreadExchangeStreamCaptureMode(int* mode) {
  return std::swap(*mode, capture_mode), 0;
}

extern "C" void check() {
  const c10::impl::DeviceGuardImplRegistrar registered(c10::kCUDA, new Gpu);
  const c10::Device gpu(c10::kCUDA, 1);
  Sampler sampler;
  Times times[2] = {}, &declined = times[0], &taken = times[1];
  const auto call = [&](double duration, unsigned size_class, bool is_taken) {
    GpuTimer timer(times, sampler, gpu, size_class);
    const GpuTimer nested(times, sampler, gpu, size_class);
    assert(current.index() == 0);
    queued += duration;
    timer.was_taken = is_taken;
  };

  call(3, 0, true);
  assert(GpuSample::collect() == 1 && taken.sampled_calls.value == 0);
  finished = queued;
  capture_status = 1;
  call(0, 0, false);
  assert(GpuSample::collect() == 0 && milliseconds(taken) == 3 && capture_mode == 0);
  assert(events == 2 && declined.gpu_calls.value == 1 && declined.sampled_calls.value == 0);
  capture_status = 0;

  // A few long calls among many short ones: 3 + 100 * 10 + 99,900 * 0.01 ms.
  for (int i = 0; i < 100000; ++i) {
    i % 1000 ? call(0.01, 1, true) : call(10, 2, true);
    finished = queued;
  }
  GpuSample::collect();
  assert(std::abs(milliseconds(taken) / 2002 - 1) < 0.05 && events < 2 * 1000);
}
