// One GPU, reached through a driver that is opened at run time.
//
// HIP's module API mirrors CUDA's driver API argument for argument, so most calls are declared once, as a
// DriverCall with both names. A subclass supplies what differs.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "core/arch.h"
#include "core/error.h"
#include "core/launch_geometry.h"
#include "runtime/shared_library.h"

namespace attune {

// A driver call failed. After a kernel's fault, a real GPU is lost to the process.
class DeviceError : public Error {
 public:
  using Error::Error;
};

struct DeviceInfo {
  Arch arch = Arch::kGfx942;
  int compute_units = 0;
  std::string model;
  std::string driver;
  bool simulated = false;  // Its times are estimates.
  std::string name;        // That it was opened by.
};

class Device {
 public:
  // Makes the device the thread's current one, and then puts back the one that was.
  class Scope {
   public:
    explicit Scope(const Device& device);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    const Device& device_;
    intptr_t previous_;
  };

  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  const DeviceInfo& info() const { return info_; }
  const SharedLibrary& library() const { return library_; }

  // Throws DeviceError unless `status` is success.
  void require(int status, const char* call) const;

  // Whether a graph is being captured from the stream, or from one that the null stream would wait for.
  bool is_capturing(void* stream) const;

  // Lets a kernel be launched with this much dynamic shared memory.
  virtual void allow_dynamic_shared(void* function, int bytes) const = 0;

  // Enqueues a kernel that may start while the one before it still runs, and that waits for it by itself.
  // Returns false, having done nothing, if the driver has no such launch.
  virtual bool launch_overlapped(void* /*function*/, Grid /*grid*/, unsigned /*threads*/,
                                 unsigned /*shared_bytes*/, const void* /*argument*/,
                                 void* /*stream*/) const {
    return false;
  }

 protected:
  explicit Device(SharedLibrary library) : library_(library) {}

  // For the calls that need no current device. Throws InputError if the driver lacks the function.
  template <class Function>
  Function* required(const char* name) const {
    return library_.required<Function>(name);
  }

  virtual std::string describe(int status) const = 0;
  // The current device as the driver names it: an ordinal for HIP, and a context for CUDA.
  virtual intptr_t current() const = 0;
  virtual void make_current(intptr_t identity) const = 0;

  DeviceInfo info_;
  intptr_t identity_ = 0;

 private:
  friend std::unique_ptr<Device> open_device(std::string_view name);

  SharedLibrary library_;
};

// A function of the driver that returns a status. It runs with its device current.
template <class... Args>
class DriverCall {
 public:
  DriverCall(const Device& device, const char* hip_name, const char* cuda_name)
      : device_(device),
        name_(is_amd(device.info().arch) ? hip_name : cuda_name),
        function_(device.library().find<int(Args...)>(name_)) {}

  void operator()(Args... args) const {
    if (function_ == nullptr) throw DeviceError(std::string("the GPU driver lacks ") + name_);
    const Device::Scope scope(device_);
    device_.require(function_(args...), name_);
  }

  // For releasing things, where a failure leaves nothing to be done.
  void ignoring_failure(Args... args) const noexcept {
    const Device::Scope scope(device_);
    if (function_ != nullptr) function_(args...);
  }

 private:
  const Device& device_;
  const char* name_;
  int (*function_)(Args...);
};

// Owns a driver's object, such as a module or a stream. The DriverCall that releases it must outlive it.
struct Release {
  const DriverCall<void*>* call = nullptr;

  void operator()(void* object) const { call->ignoring_failure(object); }
};
using DriverObject = std::unique_ptr<void, Release>;

// Opens "hip:N", "cuda:N", "sim:mi300x" or "sim:mi355x". Throws InputError if there is no such device.
std::unique_ptr<Device> open_device(std::string_view name);

// The GPUs of one driver, "hip" or "cuda". Throws InputError if the driver is missing.
int device_count(std::string_view driver);

}  // namespace attune
