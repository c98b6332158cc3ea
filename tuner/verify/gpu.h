// A device as the tuner and the tests use it: with memory, and with the simulator's controls.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "core/launch_geometry.h"
#include "runtime/device.h"

namespace attune {

// Bytes of it are NaN in each float type but e4m3fnuz, and -1 as a page id.
inline constexpr unsigned char kPoisonByte = 0xFF;

// The device cannot hold a buffer. No kernel is to blame.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

class Gpu {
 public:
  // `name` is as for open_device. A simulator starts with all of its checks on.
  explicit Gpu(std::string_view name);

  const Device& device() const { return *device_; }
  const DeviceInfo& info() const { return device_->info(); }
  void synchronize() const { synchronize_(); }

  // The simulator's controls. They do nothing on a real GPU, which always computes the whole grid.
  void set_estimating(bool estimating) const;
  // Estimates then find in the last-level cache whatever fits there, as a launch that is repeated does.
  void set_warm(bool is_warm) { is_warm_ = is_warm; }
  void select_workgroups(std::span<const WorkgroupId> ids) const;  // None restores the whole grid.
  void reverse_waves(bool reversed) const { call_simulator("attune_sim_reverse_waves", int{reversed}); }
  // Only on the simulator: the JSON profile of the last launch that it estimated.
  std::string last_profile() const;

 private:
  friend class Buffer;

  template <class... Args>
  void call_simulator(const char* name, Args... args) const {
    if (info().simulated) DriverCall<Args...>(*device_, name, name)(args...);
  }

  bool is_warm_ = false;
  std::unique_ptr<Device> device_;
  DriverCall<> synchronize_{*device_, "hipDeviceSynchronize", "cuCtxSynchronize"};
  DriverCall<void**, size_t> allocate_{*device_, "hipMalloc", "cuMemAlloc_v2"};
  DriverCall<void*> free_{*device_, "hipFree", "cuMemFree_v2"};
  DriverCall<void*, unsigned char, size_t> fill_{*device_, "hipMemsetD8", "cuMemsetD8_v2"};
  DriverCall<void*, const void*, size_t> upload_{*device_, "hipMemcpyHtoD", "cuMemcpyHtoD_v2"};
  DriverCall<void*, void*, size_t> download_{*device_, "hipMemcpyDtoH", "cuMemcpyDtoH_v2"};
  DriverCall<void*, void*, size_t> copy_{*device_, "hipMemcpyDtoD", "cuMemcpyDtoD_v2"};
};

// Device memory, which starts out poisoned. The simulator maps it lazily, and faults just past its end.
class Buffer {
 public:
  Buffer() = default;
  // A nonzero `address` chooses where it lies, which only the simulator can do.
  Buffer(const Gpu& gpu, uint64_t size_bytes, uint64_t address = 0);

  template <class Range>
  static Buffer holding(const Gpu& gpu, const Range& values) {
    const auto bytes = std::as_bytes(std::span(values));
    Buffer buffer(gpu, bytes.size());
    buffer.write(0, bytes);
    return buffer;
  }

  void* pointer() const { return memory_.get(); }
  uint64_t address() const { return reinterpret_cast<uint64_t>(pointer()); }
  uint64_t size_bytes() const { return size_bytes_; }

  void write(uint64_t offset_bytes, std::span<const std::byte> bytes);
  void read(uint64_t offset_bytes, std::span<std::byte> bytes) const;
  // Fills the whole buffer, or a part, with copies of `pattern`.
  void tile(std::span<const std::byte> pattern) { tile(pattern, 0, size_bytes_); }
  void tile(std::span<const std::byte> pattern, uint64_t offset_bytes, uint64_t size_bytes);

 private:
  void* at(uint64_t offset_bytes) const { return reinterpret_cast<void*>(address() + offset_bytes); }

  const Gpu* gpu_ = nullptr;
  DriverObject memory_;
  uint64_t size_bytes_ = 0;
};

}  // namespace attune
