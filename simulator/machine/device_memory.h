#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

namespace attune::sim {

// Registers, LDS and memory hold this byte until they are written: NaN in the float types, -1 in the
// integers.
inline constexpr uint8_t kPoisonByte = 0xff;
inline constexpr uint32_t kPoison = 0xffffffff;

// A range of device addresses, backed by an anonymous mapping that holds every byte inverted. The zero pages
// that the host supplies on demand therefore read as poison, and untouched memory costs nothing.
class Allocation {
 public:
  Allocation(uint64_t address, uint64_t size_bytes);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  uint64_t address() const { return address_; }
  uint64_t size_bytes() const { return size_bytes_; }
  uint64_t end() const { return address_ + size_bytes_; }
  bool contains(uint64_t address, uint64_t bytes) const {
    return address - address_ < size_bytes_ && bytes <= end() - address;
  }

  void read(uint64_t address, void* to, size_t bytes) const { invert(host(address), to, bytes); }
  void write(uint64_t address, const void* from, size_t bytes) const { invert(from, host(address), bytes); }
  void fill(uint64_t address, uint8_t value, size_t bytes) const;
  void copy_from(uint64_t address, const Allocation& source, uint64_t source_address, size_t bytes) const;

 private:
  uint8_t* host(uint64_t address) const { return mapping_ + (address - address_); }

  static void invert(const void* __restrict from, void* __restrict to, size_t bytes) {
    for (size_t i = 0; i < bytes; ++i) static_cast<uint8_t*>(to)[i] = ~static_cast<const uint8_t*>(from)[i];
  }

  uint64_t address_;
  uint64_t size_bytes_;
  uint8_t* mapping_;
};

// One device's address space. Kernels may read it from several threads while no call changes it.
class DeviceMemory {
 public:
  // Devices with different ordinals choose from different addresses, as they do under HIP.
  DeviceMemory(int ordinal, uint64_t capacity_bytes);

  const Allocation& allocate(uint64_t size_bytes);
  const Allocation& allocate_at(uint64_t address, uint64_t size_bytes);
  void require_unused(uint64_t address, uint64_t size_bytes) const;
  void release(uint64_t address);

  // The allocation that holds the byte at `address`, or null.
  const Allocation* find(uint64_t address) const;

  // Where an access lies relative to the nearest allocation, for messages.
  std::string describe(uint64_t address, uint64_t bytes) const;

  uint64_t free_bytes() const { return free_bytes_; }

 private:
  const Allocation* find_overlap(uint64_t address, uint64_t size_bytes) const;
  void require_capacity(uint64_t size_bytes) const;

  uint64_t first_address_;
  uint64_t next_address_;
  uint64_t free_bytes_;
  std::map<uint64_t, Allocation> allocations_;
};

// An allocation that the simulator makes for itself, with a copy of host bytes.
class ScopedAllocation {
 public:
  ScopedAllocation(DeviceMemory& memory, const void* bytes, size_t size_bytes);
  ScopedAllocation(const ScopedAllocation&) = delete;
  ScopedAllocation& operator=(const ScopedAllocation&) = delete;
  ~ScopedAllocation() { memory_.release(address_); }

  uint64_t address() const { return address_; }

 private:
  DeviceMemory& memory_;
  uint64_t address_;
};

}  // namespace attune::sim
