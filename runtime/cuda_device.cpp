// CUDA's driver API, on the primary context, which the CUDA runtime and PyTorch also use.

#include <array>

#include "runtime/drivers.h"

namespace attune {
namespace {

constexpr int kMultiprocessorsAttribute = 16;
constexpr int kMajorCapabilityAttribute = 75;
constexpr int kMinorCapabilityAttribute = 76;
constexpr int kMaxDynamicSharedAttribute = 8;

constexpr int kProgrammaticSerializationAttribute = 6;
// The first driver whose graphs can capture a launch with that attribute.
constexpr int kOverlappedLaunchVersion = 12030;

// CUlaunchAttribute and CUlaunchConfig.
struct LaunchAttribute {
  int id;
  alignas(8) std::array<int, 16> value;
};

struct LaunchConfig {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> threads;
  unsigned shared_bytes;
  void* stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

SharedLibrary cuda_library() { return {"the CUDA driver", {"libcuda.so.1"}, "ATTUNE_CUDA_LIBRARY"}; }

std::string error_text(const SharedLibrary& library, int status) {
  const char* text = nullptr;
  library.required<int(int, const char**)>("cuGetErrorString")(status, &text);
  return text != nullptr ? text : "error " + std::to_string(status);
}

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int ordinal) : Device(cuda_library()) {
    require(required<int(int*, int)>("cuDeviceGet")(&device_, ordinal), "cuDeviceGet");
    const int capability = attribute(kMajorCapabilityAttribute) * 10 + attribute(kMinorCapabilityAttribute);
    if (capability != 90) {
      throw InputError("it is sm_" + std::to_string(capability) + ", and attune's NVIDIA target is sm_90a");
    }
    info_.arch = Arch::kSm90a;
    info_.compute_units = attribute(kMultiprocessorsAttribute);
    std::array<char, 256> name{};
    require(required<int(char*, int, int)>("cuDeviceGetName")(name.data(), name.size(), device_),
            "cuDeviceGetName");
    info_.model = name.data();
    int version = 0;
    require(required<int(int*)>("cuDriverGetVersion")(&version), "cuDriverGetVersion");
    info_.driver = "CUDA " + std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
    if (version >= kOverlappedLaunchVersion) launch_ = required<Launch>("cuLaunchKernelEx");
    void* context = nullptr;
    require(required<int(void**, int)>("cuDevicePrimaryCtxRetain")(&context, device_),
            "cuDevicePrimaryCtxRetain");
    identity_ = reinterpret_cast<intptr_t>(context);
  }

  ~CudaDevice() override { release_context_(device_); }

  void allow_dynamic_shared(void* function, int bytes) const override {
    const Scope scope(*this);
    require(required<int(void*, int, int)>("cuFuncSetAttribute")(function, kMaxDynamicSharedAttribute, bytes),
            "cuFuncSetAttribute");
  }

  bool launch_overlapped(void* function, Grid grid, unsigned threads, unsigned shared_bytes,
                         const void* argument, void* stream) const override {
    if (launch_ == nullptr) return false;
    const LaunchAttribute overlap{kProgrammaticSerializationAttribute, {1}};
    const LaunchConfig config{{grid.x, grid.y, 1}, {threads, 1, 1}, shared_bytes, stream, &overlap, 1};
    const Scope scope(*this);
    require(launch_(&config, function, &argument, nullptr), "cuLaunchKernelEx");
    return true;
  }

 private:
  using Launch = int(const LaunchConfig*, void* function, const void** arguments, void** extra);

  int attribute(int which) const {
    int value = 0;
    require(required<int(int*, int, int)>("cuDeviceGetAttribute")(&value, which, device_),
            "cuDeviceGetAttribute");
    return value;
  }

  std::string describe(int status) const override { return error_text(library(), status); }

  intptr_t current() const override {
    void* context = nullptr;
    get_context_(&context);
    return reinterpret_cast<intptr_t>(context);
  }

  void make_current(intptr_t identity) const override { set_context_(reinterpret_cast<void*>(identity)); }

  int device_ = 0;
  Launch* launch_ = nullptr;
  int (*get_context_)(void**) = required<int(void**)>("cuCtxGetCurrent");
  int (*set_context_)(void*) = required<int(void*)>("cuCtxSetCurrent");
  int (*release_context_)(int) = required<int(int)>("cuDevicePrimaryCtxRelease_v2");
};

}  // namespace

int cuda_device_count() {
  const SharedLibrary library = cuda_library();
  int count = 0, status = library.required<int(unsigned)>("cuInit")(0);
  if (status == 0) status = library.required<int(int*)>("cuDeviceGetCount")(&count);
  if (status == 0) return count;
  throw InputError("the driver failed to start with error " + std::to_string(status) + ", " +
                   error_text(library, status) + ", in " + library.path() +
                   ". ATTUNE_CUDA_LIBRARY can name another driver");
}

std::unique_ptr<Device> open_cuda_device(int ordinal) { return std::make_unique<CudaDevice>(ordinal); }

}  // namespace attune
