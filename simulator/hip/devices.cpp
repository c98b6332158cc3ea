// HIP's calls about devices.

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "simulator/hip/state.h"

namespace attune::sim {
namespace {

int attribute_of(const Chip& chip, Attribute attribute) {
  switch (attribute) {
    case Attribute::clock_rate: return 1000 * chip.peak_clock_mhz;
    case Attribute::l2_cache_size: return kL2Bytes;
    case Attribute::major: return 9;
    case Attribute::minor: return chip.arch == Arch::gfx942 ? 4 : 5;
    case Attribute::max_block_x:
    case Attribute::max_block_y:
    case Attribute::max_block_z:
    case Attribute::max_threads_per_block: return kMaxWorkgroupThreads;
    case Attribute::max_grid_x: return kMaxGrid[0];
    case Attribute::max_grid_y:
    case Attribute::max_grid_z: return kMaxGrid[1];
    case Attribute::max_threads_per_compute_unit: return kSimdsPerComputeUnit * kWavesPerSimd * kLanes;
    case Attribute::compute_units: return chip.compute_units;
    case Attribute::lds_per_block:
    case Attribute::lds_per_compute_unit: return chip.lds_bytes;
    case Attribute::warp_size: return kLanes;
  }
  fail(Status::invalid_value, "the simulator has no device attribute {}", static_cast<int>(attribute));
}

std::string device_name(const Chip& chip) { return fmt::format("{} (simulated)", chip.product); }

int get_properties(char* properties, int ordinal, const PropertiesLayout& layout) {
  return api_call([&] {
    const Chip& chip = device_at(ordinal).chip;
    std::memset(&required(properties), 0, layout.size);
    const auto put = [&](size_t offset, auto value) {
      std::memcpy(properties + offset, &value, sizeof value);
    };
    const auto put_attributes = [&](size_t offset, std::initializer_list<Attribute> attributes) {
      for (const Attribute attribute : attributes) {
        put(offset, attribute_of(chip, attribute));
        offset += sizeof(int);
      }
    };
    std::ranges::copy(device_name(chip), properties);
    std::ranges::copy(fmt::format("{}:sramecc+:xnack-", arch_name(chip.arch)), properties + layout.arch_name);
    put(layout.memory_bytes, size_t{chip.memory_bytes});
    put(layout.lds_per_block, size_t{chip.lds_bytes});
    put(layout.lds_per_compute_unit, size_t{chip.lds_bytes});
    using enum Attribute;
    put_attributes(layout.warp_size, {warp_size});
    put_attributes(layout.max_threads_per_block,
                   {max_threads_per_block, max_block_x, max_block_y, max_block_z, max_grid_x, max_grid_y,
                    max_grid_z, clock_rate});
    put_attributes(layout.major, {major, minor});
    put_attributes(layout.compute_units, {compute_units});
    put_attributes(layout.l2_cache_size, {l2_cache_size});
    put_attributes(layout.max_threads_per_compute_unit, {max_threads_per_compute_unit});
  });
}

}  // namespace

extern "C" {

ATTUNE_SIM_API int hipInit(unsigned /*flags*/) {
  return api_call([] { devices(); });
}

ATTUNE_SIM_API int hipRuntimeGetVersion(int* version) {
  return api_call([&] { required(version) = kHipVersion; });
}

ATTUNE_SIM_API int hipDriverGetVersion(int* version) { return hipRuntimeGetVersion(version); }

ATTUNE_SIM_API int hipGetDeviceCount(int* count) {
  return api_call([&] { required(count) = devices().size(); });
}

ATTUNE_SIM_API int hipGetDevice(int* ordinal) {
  return api_call([&] { required(ordinal) = current_ordinal(); });
}

ATTUNE_SIM_API int hipSetDevice(int ordinal) {
  return api_call([&] {
    device_at(ordinal);
    current_ordinal() = ordinal;
  });
}

ATTUNE_SIM_API int hipDeviceGet(int* device, int ordinal) {
  return api_call([&] {
    device_at(ordinal);
    required(device) = ordinal;
  });
}

ATTUNE_SIM_API int hipDeviceGetAttribute(int* value, Attribute attribute, int ordinal) {
  return api_call([&] { required(value) = attribute_of(device_at(ordinal).chip, attribute); });
}

ATTUNE_SIM_API int hipDeviceGetName(char* name, int size, int ordinal) {
  return api_call([&] {
    if (size <= 0) fail(Status::invalid_value, "there is no room for the device's name");
    std::snprintf(&required(name), size, "%s", device_name(device_at(ordinal).chip).c_str());
  });
}

ATTUNE_SIM_API int hipGetDeviceProperties(char* properties, int ordinal) {
  return get_properties(properties, ordinal, kPropertiesBeforeRocm6);
}

ATTUNE_SIM_API int hipGetDevicePropertiesR0600(char* properties, int ordinal) {
  return get_properties(properties, ordinal, kPropertiesR0600);
}
}

}  // namespace attune::sim
