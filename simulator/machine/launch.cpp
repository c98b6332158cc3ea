#include "simulator/machine/launch.h"

#include <algorithm>
#include <cstring>

#include "simulator/failure.h"

namespace attune::sim {
namespace {

// Compilers widen their scalar loads of arguments, and rely on the segment being padded.
constexpr size_t kArgumentPaddingBytes = 64;

uint64_t hidden_value(const Argument& argument, const Geometry& geometry) {
  const int axis = argument.kind.back() - 'x';
  if (argument.kind.starts_with("hidden_block_count_") && axis >= 0 && axis < 3) return geometry.grid[axis];
  if (argument.kind.starts_with("hidden_group_size_") && axis >= 0 && axis < 3) return geometry.block[axis];
  if (argument.kind == "hidden_grid_dims") return 3;
  if (argument.kind == "hidden_dynamic_lds_size") return geometry.dynamic_lds_bytes;
  return 0;
}

std::vector<uint8_t> lay_out_arguments(const Kernel& kernel, const Geometry& geometry,
                                       std::span<const uint8_t> explicit_bytes) {
  std::vector<uint8_t> bytes(explicit_bytes.begin(), explicit_bytes.end());
  const size_t size = std::max<size_t>({bytes.size(), kernel.argument_bytes, 1});
  bytes.resize((size + kArgumentPaddingBytes - 1) / kArgumentPaddingBytes * kArgumentPaddingBytes,
               kPoisonByte);
  for (const Argument& argument : kernel.arguments) {
    if (!argument.is_hidden()) continue;
    const uint64_t value = hidden_value(argument, geometry);
    std::memcpy(&bytes[argument.offset], &value, std::min<size_t>(argument.size, sizeof value));
  }
  return bytes;
}

// hsa_kernel_dispatch_packet_t, as far as kernels read it.
struct DispatchPacket {
  uint16_t header = 0;
  uint16_t dimensions = 3;
  std::array<uint16_t, 4> block{};
  Dim3 grid_threads{};
  uint32_t scratch_bytes = 0;
  uint32_t lds_bytes = 0;
  std::array<uint64_t, 4> addresses{};
};

DispatchPacket make_packet(const Launch& launch) {
  DispatchPacket packet{.scratch_bytes = launch.kernel.descriptor.private_segment_fixed_size,
                        .lds_bytes = launch.lds_bytes()};
  for (int axis = 0; axis < 3; ++axis) {
    packet.block[axis] = launch.geometry.block[axis];
    packet.grid_threads[axis] = launch.geometry.grid[axis] * launch.geometry.block[axis];
  }
  return packet;
}

template <class T>
ScopedAllocation copy_to_device(DeviceMemory& memory, const T& value) {
  return {memory, &value, sizeof value};
}

}  // namespace

void check_launch_limits(const Chip& chip, const Kernel& kernel, const Geometry& geometry) {
  for (int axis = 0; axis < 3; ++axis) {
    const uint64_t grid = geometry.grid[axis];
    const uint64_t block = geometry.block[axis];
    if (grid == 0 || grid > kMaxGrid[axis] || block == 0 || block > kMaxWorkgroupThreads ||
        grid * block > 0xffffffff) {
      fail(Status::invalid_value, "cannot launch {} with {} workgroups of {} threads along {}", kernel.name,
           grid, block, "xyz"[axis]);
    }
  }
  const uint64_t threads = volume(geometry.block);
  const uint64_t max_threads = std::min<uint32_t>(kernel.max_threads, kMaxWorkgroupThreads);
  if (threads > max_threads) {
    fail(Status::launch_failure, "cannot launch {} with {} threads a workgroup: its bound is {}", kernel.name,
         threads, max_threads);
  }
  const int waves_per_simd = (threads + kLanes * kSimdsPerComputeUnit - 1) / (kLanes * kSimdsPerComputeUnit);
  if (waves_per_simd * kernel.vector_registers() > 512) {
    fail(Status::launch_failure, "cannot launch {}: {} threads of {} registers do not fit in a compute unit",
         kernel.name, threads, kernel.vector_registers());
  }
  const uint64_t lds_bytes =
      uint64_t{kernel.descriptor.group_segment_fixed_size} + geometry.dynamic_lds_bytes;
  if (lds_bytes > chip.lds_bytes) {
    fail(Status::invalid_value, "cannot launch {} with {} bytes of LDS: {} has {}", kernel.name, lds_bytes,
         chip.name, chip.lds_bytes);
  }
}

Launch::Launch(const Chip& chip, DeviceMemory& memory, const Kernel& kernel, uint64_t image_address,
               const Geometry& geometry, std::span<const uint8_t> arguments)
    : chip(chip),
      memory(memory),
      kernel(kernel),
      image_address(image_address),
      geometry(geometry),
      argument_bytes(lay_out_arguments(kernel, geometry, arguments)),
      arguments(memory, argument_bytes.data(), argument_bytes.size()),
      dispatch_packet(copy_to_device(memory, make_packet(*this))) {}

}  // namespace attune::sim
