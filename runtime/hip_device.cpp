// HIP, and the simulator, which has the same ABI.

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <cstring>

#include "runtime/drivers.h"
#include "runtime/python_packages.h"

namespace attune {
namespace {

constexpr int kComputeUnitsAttribute = 63;

// hipDeviceProp_tR0600, the layout since HIP 6.0. Only it gives the architecture's name.
struct alignas(8) DeviceProperties {
  std::array<char, 256> name;
  std::array<char, 904> before_arch_name;
  std::array<char, 256> arch_name;
  std::array<char, 56> after_arch_name;
};
static_assert(sizeof(DeviceProperties) == 1472);

// Two copies of HIP in a process share no streams, so the one that the program already uses comes first.
std::optional<std::string> mapped_hip() {
  Dl_info info;
  void* global = dlsym(RTLD_DEFAULT, "hipModuleLaunchKernel");
  if (global != nullptr && dladdr(global, &info) != 0) return info.dli_fname;
  std::optional<std::string> path;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* found) {
        if (std::strstr(object->dlpi_name, "libamdhip64") == nullptr) return 0;
        *static_cast<std::optional<std::string>*>(found) = object->dlpi_name;
        return 1;
      },
      &path);
  return path;
}

SharedLibrary hip_library() {
  constexpr const char *kWhat = "HIP 6 or later", *kVariable = "ATTUNE_HIP_LIBRARY";
  if (const auto path = mapped_hip()) return {kWhat, {*path}, kVariable};
  const std::string rocm = environment("ROCM_PATH").value_or("/opt/rocm");
  std::vector<std::string> names = {"libamdhip64.so.7", "libamdhip64.so.6", rocm + "/lib/libamdhip64.so"};
  // ROCm 7's own wheels have the first, and PyTorch's wheels for ROCm the second.
  for (const std::filesystem::path& path :
       find_in_python_packages({"_rocm_sdk_core/lib/libamdhip64.so.7", "torch/lib/libamdhip64.so"}))
    names.push_back(path);
  return {kWhat, names, kVariable};
}

class HipDevice final : public Device {
 public:
  HipDevice(SharedLibrary library, int ordinal) : Device(library) {
    identity_ = ordinal;
    DeviceProperties properties{};
    require(required<int(DeviceProperties*, int)>("hipGetDevicePropertiesR0600")(&properties, ordinal),
            "hipGetDeviceProperties");
    info_.model = properties.name.data();
    const std::string_view target = properties.arch_name.data();  // "gfx942:sramecc+:xnack-"
    info_.arch = parse_value<Arch>(target.substr(0, target.find(':')), "its architecture");
    require(required<int(int*, int, int)>("hipDeviceGetAttribute")(&info_.compute_units,
                                                                   kComputeUnitsAttribute, ordinal),
            "hipDeviceGetAttribute");
    int version = 0;
    require(required<int(int*)>("hipRuntimeGetVersion")(&version), "hipRuntimeGetVersion");
    info_.simulated = library.find<int()>("attune_sim_api_version") != nullptr;
    info_.driver = info_.simulated ? "attune simulator"
                                   : "HIP " + std::to_string(version / 10'000'000) + "." +
                                         std::to_string(version / 100'000 % 100);
    // It changes the time of short launches.
    if (const auto value = environment("HIP_FORCE_DEV_KERNARG")) {
      info_.driver += " HIP_FORCE_DEV_KERNARG=" + *value;
    }
  }

  // HIP has no limit to raise.
  void allow_dynamic_shared(void*, int) const override {}

 private:
  std::string describe(int status) const override {
    auto* simulator_failure = library().find<const char*()>("attune_sim_last_failure");
    if (simulator_failure != nullptr && *simulator_failure() != '\0') return simulator_failure();
    return required<const char*(int)>("hipGetErrorString")(status);
  }

  intptr_t current() const override {
    int ordinal = 0;
    get_device_(&ordinal);
    return ordinal;
  }

  void make_current(intptr_t identity) const override { set_device_(static_cast<int>(identity)); }

  int (*get_device_)(int*) = required<int(int*)>("hipGetDevice");
  int (*set_device_)(int) = required<int(int)>("hipSetDevice");
};

}  // namespace

int hip_device_count() {
  const SharedLibrary library = hip_library();
  int count = 0;
  const int status = library.required<int(int*)>("hipGetDeviceCount")(&count);
  if (status == 0) return count;
  throw InputError("hipGetDeviceCount failed with error " + std::to_string(status) + ", " +
                   library.required<const char*(int)>("hipGetErrorString")(status) + ", in " +
                   library.path() + ". ATTUNE_HIP_LIBRARY can name another HIP");
}

std::unique_ptr<Device> open_hip_device(int ordinal) {
  return std::make_unique<HipDevice>(hip_library(), ordinal);
}

std::unique_ptr<Device> open_simulated_device(const std::string& chip) {
  const SharedLibrary library("the simulator", {installed_file("libattune_sim.so")}, "ATTUNE_SIM_LIBRARY");
  auto* ordinal_of = library.find<int(const char*)>("attune_sim_device_ordinal");
  if (ordinal_of == nullptr) throw InputError(library.path() + " is not attune's simulator");
  const int ordinal = ordinal_of(chip.c_str());
  if (ordinal < 0) {
    const auto listed = environment("ATTUNE_SIM_DEVICES");
    throw InputError("the simulator has no such chip; " +
                     (listed ? "ATTUNE_SIM_DEVICES is '" + *listed + "'" : "use sim:mi300x or sim:mi355x"));
  }
  return std::make_unique<HipDevice>(library, ordinal);
}

}  // namespace attune
