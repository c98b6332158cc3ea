#pragma once

#include <cstddef>
#include <cstdint>

// The parts of HIP's binary interface that are more than a handle. The tests compare them with HIP's headers.

namespace attune::sim {

// The interface that the simulator follows: ROCm 6.3.
inline constexpr int kHipVersion = 60'342'134;

enum class Attribute : int {
  clock_rate = 5,
  l2_cache_size = 19,
  major = 23,
  max_block_x = 26,
  max_block_y = 27,
  max_block_z = 28,
  max_grid_x = 29,
  max_grid_y = 30,
  max_grid_z = 31,
  max_threads_per_block = 56,
  max_threads_per_compute_unit = 57,
  minor = 61,
  compute_units = 63,
  lds_per_block = 74,
  warp_size = 87,
  lds_per_compute_unit = 10002,
};

enum class CopyKind : int { host_to_host, host_to_device, device_to_host, device_to_device, by_address };

enum class CaptureMode : int { global, thread_local_only, relaxed };

enum class CaptureStatus : int { none, active, invalidated };

// The markers of hipModuleLaunchKernel's `extra`.
inline constexpr uintptr_t kExtraBuffer = 1;
inline constexpr uintptr_t kExtraSize = 2;
inline constexpr uintptr_t kExtraEnd = 3;

// Where hipDeviceProp_t keeps the fields that the simulator fills. The name is at 0.
struct PropertiesLayout {
  size_t size;
  size_t memory_bytes;
  size_t lds_per_block;
  size_t warp_size;
  size_t max_threads_per_block;  // Followed by the block's and the grid's three limits, and the clock rate.
  size_t major;                  // Followed by minor.
  size_t compute_units;
  size_t l2_cache_size;
  size_t max_threads_per_compute_unit;
  size_t lds_per_compute_unit;
  size_t arch_name;
};

inline constexpr PropertiesLayout kPropertiesBeforeRocm6{792, 256, 264, 276, 280, 328,
                                                         336, 340, 344, 376, 396};
inline constexpr PropertiesLayout kPropertiesR0600{1472, 288, 296, 308, 320, 360, 388, 616, 624, 1416, 1160};

}  // namespace attune::sim
