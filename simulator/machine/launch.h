#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "simulator/chip.h"
#include "simulator/code/kernel.h"
#include "simulator/machine/device_memory.h"

namespace attune::sim {

using Dim3 = std::array<uint32_t, 3>;

inline constexpr Dim3 kMaxGrid = {0x7fffffff, 0xffff, 0xffff};

inline uint64_t volume(const Dim3& size) { return uint64_t{size[0]} * size[1] * size[2]; }

struct Geometry {
  Dim3 grid;  // In workgroups.
  Dim3 block;
  uint32_t dynamic_lds_bytes = 0;

  // Workgroups are dispatched in the order of their linear ids, x fastest.
  uint64_t linear_id(const Dim3& id) const { return id[0] + grid[0] * (id[1] + uint64_t{grid[1]} * id[2]); }
  Dim3 workgroup_id(uint64_t linear) const {
    return {static_cast<uint32_t>(linear % grid[0]), static_cast<uint32_t>(linear / grid[0] % grid[1]),
            static_cast<uint32_t>(linear / grid[0] / grid[1])};
  }
};

// Fails if HIP would refuse this launch.
void check_launch_limits(const Chip& chip, const Kernel& kernel, const Geometry& geometry);

// A kernel launch as the hardware sees it, with its arguments and dispatch packet in device memory.
struct Launch {
  // `image_address` is where the kernel's code object is loaded. `arguments` holds the explicit arguments at
  // their offsets.
  Launch(const Chip& chip, DeviceMemory& memory, const Kernel& kernel, uint64_t image_address,
         const Geometry& geometry, std::span<const uint8_t> arguments);

  int waves_per_workgroup() const { return (volume(geometry.block) + kLanes - 1) / kLanes; }
  uint32_t lds_bytes() const {
    return kernel.descriptor.group_segment_fixed_size + geometry.dynamic_lds_bytes;
  }

  const Chip& chip;
  const DeviceMemory& memory;
  const Kernel& kernel;
  uint64_t image_address;
  Geometry geometry;
  std::vector<uint8_t> argument_bytes;
  ScopedAllocation arguments;
  ScopedAllocation dispatch_packet;
};

}  // namespace attune::sim
