// The parts of a PyTorch device that cannot be written in Python: its allocator, device guard,
// generators and hooks. PyTorch calls the guard from destructors, while a Python exception is
// pending, and a guard that runs Python code then aborts the process.
//
// The allocator hands out no memory. It gives each storage a range of addresses that no process can
// map, and device/memory.py keeps the backend's array under the number of that range.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <pthread.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/autograd/python_variable.h>

#include <chrono>

#include "autocast.hpp"
#include "python.hpp"
#include "signature.hpp"

namespace phi::bridge {
namespace {

using c10::Device;
using c10::DeviceIndex;
using c10::DispatchKey;
using c10::Stream;

constexpr int kMostDevices = std::numeric_limits<DeviceIndex>::max();
// An address is the storage's number, then this many bits of offset.
constexpr int kOffsetBits = 40;
constexpr uint64_t kFirstNumber = uint64_t{1} << 17, kLastNumber = (uint64_t{1} << 23) - 1;

// PyTorch has no way to remove a device, and tensors outlive statics, so nothing here is freed.
py::handle buffers, synchronize;
const at::Generator* default_generators[kMostDevices];
std::atomic<DeviceIndex> device_count = 0;
thread_local DeviceIndex current_index = 0;

// Returns the index of an open device. A negative one means the current device.
DeviceIndex open_index(DeviceIndex index) {
  if (index < 0) index = current_index;
  TORCH_CHECK(index < device_count, "There is no device phi:", int(index),
              ". Get one from phi_lite.torch_device(place).");
  return index;
}

DeviceIndex exchange_index(DeviceIndex index) {
  return index < 0 ? current_index : std::exchange(current_index, index);
}

void wait_for(DeviceIndex index) {
  index = open_index(index);
  if (!Py_IsInitialized()) return;
  const Gil gil;
  call(synchronize, int(index));
}

class Allocator final : public c10::DeviceAllocator {
 public:
  static Allocator& instance() {
    static auto* allocator = new Allocator;
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    require_addressable(bytes);
    const DeviceIndex index = open_index(current_index);
    const std::lock_guard lock(mutex_);
    if (free_.empty()) {
      TORCH_CHECK_WITH(
          OutOfMemoryError, next_ <= kLastNumber,
          "The phi devices have too many tensors alive. Free some, or use fewer and larger ones.");
      free_.push_back(next_++);
    }
    auto* block = new Block{free_.back(), bytes, index};
    free_.pop_back();
    bytes_[index].increase(bytes);
    return {reinterpret_cast<void*>(block->number << kOffsetBits), block, release, {kPhi, index}};
  }

  // The storage has all the addresses that it can need, and its array grows when it is next used.
  void resize(const c10::Storage& storage, size_t bytes) {
    require_addressable(bytes);
    auto* block = storage.data_ptr().cast_context<Block>(release);
    TORCH_CHECK(block && storage.resizable(), "Trying to resize storage that is not resizable");
    storage.set_nbytes(bytes);
    const std::lock_guard lock(mutex_);
    bytes_[block->index].decrease(std::exchange(block->bytes, bytes));
    bytes_[block->index].increase(bytes);
  }

  void copy_data(void*, const void*, size_t) const override {
    TORCH_CHECK(false, "The memory of a phi device has no address. Use Tensor.clone().");
  }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override {}
  void recordStream(const c10::DataPtr&, Stream) override {}

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(DeviceIndex index) override {
    const std::lock_guard lock(mutex_);
    c10::CachingDeviceAllocator::DeviceStats stats;
    const size_t all = size_t(c10::CachingAllocator::StatType::AGGREGATE);
    stats.allocated_bytes[all] = stats.reserved_bytes[all] = stats.active_bytes[all] =
        stats.requested_bytes[all] = bytes_[open_index(index)];
    return stats;
  }
  std::pair<size_t, size_t> getMemoryInfo(DeviceIndex) override {
    TORCH_CHECK_NOT_IMPLEMENTED(
        false,
        "get_memory_info: a phi device does not know its free memory. Use memory_allocated.");
  }
  void resetAccumulatedStats(DeviceIndex index) override {
    const std::lock_guard lock(mutex_);
    bytes_[open_index(index)].reset_accumulated();
  }
  void resetPeakStats(DeviceIndex index) override {
    const std::lock_guard lock(mutex_);
    bytes_[open_index(index)].reset_peak();
  }

 private:
  struct Block {
    uint64_t number;
    size_t bytes;
    DeviceIndex index;
  };

  // Another thread may be allocating during a fork, and would never unlock in the child.
  Allocator() {
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  static void require_addressable(size_t bytes) {
    TORCH_CHECK_WITH(OutOfMemoryError, !(bytes >> kOffsetBits), "A phi device cannot allocate ",
                     bytes,
                     " bytes, since a tensor must be smaller than 1 TiB. Work on smaller pieces.");
  }

  // A thread that may not wait for the GIL leaves the array to Python's main thread, or to the next
  // release if Python's queue of pending calls is full.
  static void release(void* context) {
    const std::unique_ptr<Block> block(static_cast<Block*>(context));
    {
      const std::lock_guard lock(instance().mutex_);
      instance().bytes_[block->index].decrease(block->bytes);
      instance().released_.push_back(block->number);
    }
    if (may_take_gil()) {
      const Gil gil;
      drop_arrays(nullptr);
    } else if (Py_IsInitialized()) {
      Py_AddPendingCall(drop_arrays, nullptr);
    }
  }

  // A number is free only once its array is gone, or the next storage would find the old values.
  static int drop_arrays(void*) {
    Allocator& self = instance();
    const py::error_scope pending_error;
    std::unique_lock lock(self.mutex_);
    while (!self.released_.empty()) {
      const uint64_t number = self.released_.back();
      self.released_.pop_back();
      lock.unlock();  // An array's destructor may run any code.
      const Ref key(PyLong_FromUnsignedLongLong(number));
      if (!key) break;
      park_if_ended([&] {
        if (PyDict_Contains(buffers.ptr(), key.get())) PyDict_DelItem(buffers.ptr(), key.get());
      });
      lock.lock();
      self.free_.push_back(number);
    }
    return 0;
  }

  std::mutex mutex_;
  std::vector<uint64_t> free_, released_;
  uint64_t next_ = kFirstNumber;
  c10::CachingAllocator::Stat bytes_[kMostDevices];
};

// Each device has one stream, and copies between devices wait, so events have nothing to order.
struct Guard final : c10::impl::DeviceGuardImplInterface {
  struct Event {
    DeviceIndex index;
    std::chrono::steady_clock::time_point time;
  };

  c10::DeviceType type() const override { return kPhi; }
  DeviceIndex deviceCount() const noexcept override { return device_count; }
  Device getDevice() const override { return {kPhi, current_index}; }
  Device exchangeDevice(Device to) const override { return {kPhi, exchange_index(to.index())}; }
  void setDevice(Device to) const override { exchange_index(open_index(to.index())); }
  void uncheckedSetDevice(Device to) const noexcept override { exchange_index(to.index()); }
  void synchronizeDevice(DeviceIndex index) const override { wait_for(index); }

  Stream getStream(Device device) const override {
    return Stream(Stream::DEFAULT, device.has_index() ? device : getDevice());
  }
  Stream getDefaultStream(Device device) const override { return getStream(device); }
  Stream getStreamFromGlobalPool(Device device, bool) const override { return getStream(device); }
  Stream getNewStream(Device device, int) const override { return getStream(device); }
  Stream exchangeStream(Stream stream) const override { return getStream(stream.device()); }
  bool queryStream(const Stream&) const override { return true; }
  void synchronizeStream(const Stream& stream) const override { wait_for(stream.device_index()); }
  // Not marked `override`, since older versions of PyTorch lack it.
  void waitStream(const Stream&, const Stream&) const {}

  // An event with timing waits for the device, so that the host's clock can stand for the device's.
  void record(void** event, const Stream& stream, DeviceIndex, c10::EventFlag flag) const override {
    if (flag != c10::EventFlag::PYTORCH_DEFAULT) wait_for(stream.device_index());
    if (!*event) *event = new Event;
    *static_cast<Event*>(*event) = {stream.device_index(), std::chrono::steady_clock::now()};
  }
  void destroyEvent(void* event, DeviceIndex) const noexcept override {
    delete static_cast<Event*>(event);
  }
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  void synchronizeEvent(void* event) const override {
    if (event) wait_for(static_cast<Event*>(event)->index);
  }
  double elapsedTime(void* start, void* end, DeviceIndex) const override {
    const auto elapsed = static_cast<Event*>(end)->time - static_cast<Event*>(start)->time;
    return std::chrono::duration<double, std::milli>(elapsed).count();
  }
};

// It wraps a CPU generator, which PyTorch's CPU kernels draw from in a fallback. Its empty key set
// leaves a CPU op that is given one to the CPU's kernel, which refuses it clearly.
struct Generator final : c10::GeneratorImpl {
  Generator(DeviceIndex index, at::Generator host)
      : GeneratorImpl({kPhi, index}, {}), host(std::move(host)) {}

  void set_current_seed(uint64_t seed) override { locked()->set_current_seed(seed); }
  uint64_t current_seed() const override { return locked()->current_seed(); }
  uint64_t seed() override { return locked()->seed(); }
  // Pickling reads and sets the offset of any generator but the CPU's.
  uint64_t get_offset() const override { return 0; }
  void set_offset(uint64_t offset) override {
    TORCH_CHECK(!offset, "A phi generator has no offset. Use set_state.");
  }
  void set_state(const c10::TensorImpl& state) override { locked()->set_state(state); }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override { return locked()->get_state(); }
  Generator* clone_impl() const override {
    return new Generator(device_.index(), at::Generator(locked()->clone()));
  }

  // Holds the mutex that the CPU's kernels take, for one expression.
  struct Locked {
    c10::GeneratorImpl* operator->() const { return impl; }
    c10::GeneratorImpl* impl;
    std::lock_guard<std::mutex> lock{impl->mutex_};
  };
  Locked locked() const { return {host.unsafeGetGeneratorImpl()}; }

  const at::Generator host;
};

at::Generator new_generator(DeviceIndex index, uint64_t seed = c10::default_rng_seed_val) {
  return at::make_generator<Generator>(index, at::detail::createCPUGenerator(seed));
}

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  DeviceIndex deviceCount() const override { return device_count; }
  DeviceIndex getCurrentDevice() const override { return current_index; }
  void setCurrentDevice(DeviceIndex index) const override { exchange_index(index); }
  DeviceIndex exchangeDevice(DeviceIndex index) const override { return exchange_index(index); }
  DeviceIndex maybeExchangeDevice(DeviceIndex to) const override { return exchange_index(to); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
  const at::Generator& getDefaultGenerator(DeviceIndex index) const override {
    return *default_generators[open_index(index)];
  }
  at::Generator getNewGenerator(DeviceIndex index) const override {
    return new_generator(open_index(index));
  }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    Allocator::instance().resize(storage, bytes);
  }
};

at::Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides,
                         std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                         std::optional<Device> device, std::optional<bool> is_pinned) {
  TORCH_CHECK(!is_pinned.value_or(false), "Only dense CPU tensors can be pinned");
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(sizes, strides, &Allocator::instance(),
                                           c10::DispatchKeySet(DispatchKey::PrivateUse1),
                                           c10::dtype_or_default(dtype));
}

at::Tensor empty_in_format(at::IntArrayRef sizes, std::optional<at::ScalarType> dtype,
                           std::optional<at::Layout> layout, std::optional<Device> device,
                           std::optional<bool> is_pinned, std::optional<at::MemoryFormat> format) {
  const auto spec = at::detail::empty_meta(sizes, c10::dtype_or_default(dtype), format);
  return empty_strided(sizes, spec.strides(), dtype, layout, device, is_pinned);
}

void call_cpu_kernel(const c10::OperatorHandle& op, c10::Stack* stack) {
  op.callBoxedForDispatchKey(DispatchKey::CPU, *stack);
}

// These need no Python, so a C++ thread can make, view and free tensors without the GIL.
void register_storage_ops() {
  torch::Library* aten = new_library("aten", DispatchKey::PrivateUse1);
  aten->impl("empty_strided", TORCH_FN(empty_strided));
  aten->impl("empty.memory_format", TORCH_FN(empty_in_format));
  // The CPU's kernels of these only edit a tensor's sizes and strides.
  for (const char* name :
       {"as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex",
        "set_.source_Tensor", "set_.source_Storage", "is_set_to"}) {
    aten->impl(name, torch::CppFunction::makeFromBoxedFunction<call_cpu_kernel>());
  }
}

at::DimVector read_integers(PyObject* sequence) {
  const Ref items(PySequence_Fast(sequence, "expected a sequence of integers"));
  if (!items) throw python_error();
  at::DimVector values(PySequence_Fast_GET_SIZE(items.get()));
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = PyLong_AsLongLong(PySequence_Fast_GET_ITEM(items.get(), i));
    if (values[i] == -1 && PyErr_Occurred()) throw python_error();
  }
  return values;
}

// Each op on a device calls this, so it does without pybind11's overload resolution.
PyObject* empty(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  TORCH_CHECK_TYPE(count == 4 && THPDtype_Check(arguments[2]) && PyLong_Check(arguments[3]),
                   "empty takes sizes, strides, a dtype and a device's index");
  return THPVariable_Wrap(empty_strided(read_integers(arguments[0]), read_integers(arguments[1]),
                                        reinterpret_cast<THPDtype*>(arguments[2])->scalar_type, {},
                                        Device(kPhi, DeviceIndex(PyLong_AsLong(arguments[3]))),
                                        {}));
  END_HANDLE_TH_ERRORS
}

}  // namespace

void define_device(py::module_& module) {
  static PyMethodDef functions[] = {
      {"empty", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(empty)), METH_FASTCALL,
       "Return a tensor with a new storage, which has no array yet."},
      {"signature", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(signature)),
       METH_FASTCALL, "Return the key and the common layout of a call's arguments."},
      {}};
  if (PyModule_AddFunctions(module.ptr(), functions)) throw py::error_already_set();
  module.attr("OFFSET_BITS") = kOffsetBits;
  module.def("install_device", [](py::dict arrays, py::function wait, py::object kept) {
    buffers = arrays.release();
    synchronize = wait.release();
    kept.release();
    at::RegisterPrivateUse1HooksInterface(new Hooks);
    c10::impl::registerDeviceGuard(kPhi, new Guard);
    c10::SetAllocator(kPhi, &Allocator::instance());
    register_storage_ops();
    register_autocast();
  });
  // Returns the new device's default generator.
  module.def("add_device", [](uint64_t seed) {
    default_generators[device_count] = new at::Generator(new_generator(device_count, seed));
    return *default_generators[device_count++];
  });
  module.def("exchange_device", [](int index) { return int(exchange_index(index)); });
  module.def("host_generator", [](const at::Generator& generator) {
    return generator.device().type() == kPhi ? generator.get<Generator>()->host : generator;
  });
}

}  // namespace phi::bridge
