#include "tuner/measure/conditions.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>

namespace attune {
namespace {

// A line for each level, as "1: 2100Mhz *". The star marks the one in force.
int level_mhz(const std::filesystem::path& file) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    std::string level;
    int mhz = 0;
    if (line.find('*') != std::string::npos && std::istringstream(line) >> level >> mhz) return mhz;
  }
  return 0;
}

std::string first_word(const std::filesystem::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

// "0000:c1:00.0". The partitions of an AMD GPU are further functions of it, and only the first has its files.
std::string pci_address(const Device& device) {
  std::array<char, 32> text{};
  const int ordinal = std::stoi(device.info().name.substr(device.info().name.find(':') + 1));
  DriverCall<char*, int, int>(device, "hipDeviceGetPCIBusId", "cuDeviceGetPCIBusId")
      .ignoring_failure(text.data(), text.size() - 1, ordinal);
  std::string address = text.data();
  std::ranges::transform(address, address.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return address.substr(0, address.find('.')) + ".0";
}

std::function<Conditions()> watch_through_nvml(const std::string& address) {
  constexpr int kSmClock = 1, kMemoryClock = 2;
  const SharedLibrary nvml("NVML", {"libnvidia-ml.so.1"});
  void* handle = nullptr;
  if (nvml.required<int()>("nvmlInit_v2")() != 0 ||
      nvml.required<int(const char*, void**)>("nvmlDeviceGetHandleByPciBusId_v2")(address.c_str(), &handle) !=
          0)
    throw InputError("NVML does not know the GPU");
  int mig = 0, pending_mig = 0;
  const bool knows_mig =
      nvml.required<int(void*, int*, int*)>("nvmlDeviceGetMigMode")(handle, &mig, &pending_mig) == 0;
  const std::string partition = !knows_mig ? "" : mig != 0 ? "MIG" : "whole";
  return [=, read_clock = nvml.required<int(void*, int, int*)>("nvmlDeviceGetClockInfo")] {
    Conditions conditions{.partition = partition};
    read_clock(handle, kSmClock, &conditions.clock_mhz);
    read_clock(handle, kMemoryClock, &conditions.memory_clock_mhz);
    return conditions;
  };
}

}  // namespace

Conditions read_amd_conditions(const std::filesystem::path& folder) {
  const std::string compute = first_word(folder / "current_compute_partition");
  const std::string memory = first_word(folder / "current_memory_partition");
  return {level_mhz(folder / "pp_dpm_sclk"), level_mhz(folder / "pp_dpm_mclk"),
          compute + (compute.empty() || memory.empty() ? "" : "/") + memory};
}

std::function<Conditions()> watch_conditions(const Device& device) {
  const auto nothing = [] { return Conditions{}; };
  if (device.info().simulated) return nothing;
  const std::string address = pci_address(device);
  if (is_amd(device.info().arch))
    return [=] { return read_amd_conditions("/sys/bus/pci/devices/" + address); };
  try {
    return watch_through_nvml(address);
  } catch (const InputError&) {
    return nothing;
  }
}

}  // namespace attune
