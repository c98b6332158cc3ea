#include "tuner/verify/gpu.h"

#include <algorithm>
#include <vector>

namespace attune {
namespace {

// From simulator/attune_sim.h, which this folder does not link.
constexpr int kExecuteMode = 0;
constexpr int kEstimateMode = 1, kWarmEstimateMode = 2;
constexpr unsigned kAllChecks = 15;

}  // namespace

Gpu::Gpu(std::string_view name) : device_(open_device(name)) {
  call_simulator("attune_sim_set_checks", kAllChecks, /*keep_going=*/0);
}

std::string Gpu::last_profile() const {
  const Device::Scope scope(*device_);
  return device_->library().find<const char*()>("attune_sim_last_profile")();
}

void Gpu::set_estimating(bool estimating) const {
  call_simulator("attune_sim_set_mode", !estimating ? kExecuteMode
                                        : is_warm_  ? kWarmEstimateMode
                                                    : kEstimateMode);
}

void Gpu::select_workgroups(std::span<const WorkgroupId> ids) const {
  std::vector<uint32_t> triples;
  for (const WorkgroupId& id : ids) triples.insert(triples.end(), {id.x, id.y, 0});
  call_simulator("attune_sim_select_workgroups", triples.data(), ids.size());
}

Buffer::Buffer(const Gpu& gpu, uint64_t size_bytes, uint64_t address) : gpu_(&gpu), size_bytes_(size_bytes) {
  if (address != 0 && !gpu.info().simulated) throw InputError("only the simulator can choose an address");
  // An empty tensor still needs an address that is not null.
  const size_t allocated_bytes = std::max<uint64_t>(size_bytes, 1);
  void* memory = nullptr;
  try {
    if (address == 0) {
      gpu.allocate_(&memory, allocated_bytes);
    } else {
      gpu.call_simulator("attune_sim_malloc_at", &memory, address, allocated_bytes);
    }
  } catch (const DeviceError& error) {
    throw OutOfMemory("cannot allocate " + std::to_string(size_bytes >> 20) +
                      " MiB on the device: " + error.what());
  }
  memory_ = DriverObject(memory, {&gpu.free_});
  // The simulator's unwritten memory already reads as poison.
  if (!gpu.info().simulated) gpu.fill_(memory, kPoisonByte, allocated_bytes);
}

void Buffer::write(uint64_t offset_bytes, std::span<const std::byte> bytes) {
  if (!bytes.empty()) gpu_->upload_(at(offset_bytes), bytes.data(), bytes.size());
}

void Buffer::read(uint64_t offset_bytes, std::span<std::byte> bytes) const {
  if (!bytes.empty()) gpu_->download_(bytes.data(), at(offset_bytes), bytes.size());
}

void Buffer::tile(std::span<const std::byte> pattern, uint64_t offset_bytes, uint64_t size_bytes) {
  write(offset_bytes, pattern.first(std::min(pattern.size(), size_bytes)));
  for (uint64_t filled = pattern.size(); filled < size_bytes; filled *= 2) {
    gpu_->copy_(at(offset_bytes + filled), at(offset_bytes), std::min(filled, size_bytes - filled));
  }
}

}  // namespace attune
