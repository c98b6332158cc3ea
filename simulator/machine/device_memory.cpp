#include "simulator/machine/device_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "simulator/failure.h"

namespace attune::sim {
namespace {

constexpr uint64_t kFirstAddress = uint64_t{1} << 44;
constexpr uint64_t kAddressesPerDevice = uint64_t{1} << 42;
constexpr uint64_t kAddressLimit = uint64_t{1} << 47;
// Keeps an overrun from landing in the next allocation.
constexpr uint64_t kGapBytes = uint64_t{16} << 20;

uint64_t round_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }

}  // namespace

Allocation::Allocation(uint64_t address, uint64_t size_bytes) : address_(address), size_bytes_(size_bytes) {
  void* mapping =
      mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) fail(Status::out_of_memory, "the host cannot map {} bytes", size_bytes);
  // With huge pages, each scattered write would cost the host 2 MiB.
  madvise(mapping, size_bytes, MADV_NOHUGEPAGE);
  mapping_ = static_cast<uint8_t*>(mapping);
}

Allocation::~Allocation() { munmap(mapping_, size_bytes_); }

void Allocation::fill(uint64_t address, uint8_t value, size_t bytes) const {
  const uint64_t page_bytes = sysconf(_SC_PAGESIZE);
  const uint64_t start = address - address_;
  const uint64_t first_page = round_up(start, page_bytes);
  const uint64_t last_page = (start + bytes) / page_bytes * page_bytes;
  if (value != kPoisonByte || first_page >= last_page) {
    std::memset(host(address), ~value, bytes);
    return;
  }
  // Whole pages become poison by going back to the host.
  std::memset(mapping_ + start, 0, first_page - start);
  madvise(mapping_ + first_page, last_page - first_page, MADV_DONTNEED);
  std::memset(mapping_ + last_page, 0, start + bytes - last_page);
}

void Allocation::copy_from(uint64_t address, const Allocation& source, uint64_t source_address,
                           size_t bytes) const {
  std::memmove(host(address), source.host(source_address), bytes);
}

DeviceMemory::DeviceMemory(int ordinal, uint64_t capacity_bytes)
    : first_address_(kFirstAddress + ordinal * kAddressesPerDevice),
      next_address_(first_address_),
      free_bytes_(capacity_bytes) {}

const Allocation& DeviceMemory::allocate(uint64_t size_bytes) {
  require_capacity(size_bytes);
  // Addresses are reused as late as possible, so that a stale pointer faults.
  for (int laps = 0; laps < 2;) {
    if (next_address_ + size_bytes > first_address_ + kAddressesPerDevice) {
      next_address_ = first_address_;
      ++laps;
    }
    const Allocation* obstacle = find_overlap(next_address_, size_bytes + kGapBytes);
    const Allocation& last = obstacle != nullptr ? *obstacle : allocate_at(next_address_, size_bytes);
    next_address_ = round_up(last.end(), kGapBytes) + kGapBytes;
    if (obstacle == nullptr) return last;
  }
  fail(Status::out_of_memory, "the device has no {} free addresses in a row", size_bytes);
}

const Allocation& DeviceMemory::allocate_at(uint64_t address, uint64_t size_bytes) {
  require_capacity(size_bytes);
  if (address == 0 || size_bytes == 0 || address > kAddressLimit - size_bytes) {
    fail(Status::invalid_value, "cannot allocate {} bytes at {:#x}", size_bytes, address);
  }
  require_unused(address, size_bytes);
  const Allocation& allocation = allocations_.try_emplace(address, address, size_bytes).first->second;
  free_bytes_ -= size_bytes;
  return allocation;
}

void DeviceMemory::require_unused(uint64_t address, uint64_t size_bytes) const {
  if (const Allocation* other = find_overlap(address, size_bytes)) {
    fail(Status::invalid_value, "{} bytes at {:#x} overlap the allocation at {:#x}", size_bytes, address,
         other->address());
  }
}

void DeviceMemory::release(uint64_t address) {
  const auto found = allocations_.find(address);
  if (found == allocations_.end()) return;
  free_bytes_ += found->second.size_bytes();
  allocations_.erase(found);
}

const Allocation* DeviceMemory::find(uint64_t address) const { return find_overlap(address, 1); }

std::string DeviceMemory::describe(uint64_t address, uint64_t bytes) const {
  const auto after = allocations_.upper_bound(address);
  const Allocation* nearest = after == allocations_.begin() ? nullptr : &std::prev(after)->second;
  const auto distance = [&](const Allocation& allocation) {
    if (address < allocation.address()) return allocation.address() - address;
    return address > allocation.end() ? address - allocation.end() : 0;
  };
  if (after != allocations_.end() && (nearest == nullptr || distance(after->second) < distance(*nearest))) {
    nearest = &after->second;
  }
  const std::string access = fmt::format("{} bytes at {:#x}", bytes, address);
  if (nearest == nullptr || distance(*nearest) > kGapBytes) return access + ", near no allocation";
  return fmt::format("{}, offset {} of the {}-byte allocation at {:#x}", access,
                     static_cast<int64_t>(address - nearest->address()), nearest->size_bytes(),
                     nearest->address());
}

const Allocation* DeviceMemory::find_overlap(uint64_t address, uint64_t size_bytes) const {
  const auto after = allocations_.lower_bound(address + size_bytes);
  if (after == allocations_.begin()) return nullptr;
  const Allocation& last = std::prev(after)->second;
  return last.end() > address ? &last : nullptr;
}

void DeviceMemory::require_capacity(uint64_t size_bytes) const {
  if (size_bytes > free_bytes_) {
    fail(Status::out_of_memory, "cannot allocate {} bytes: the device has {} free", size_bytes, free_bytes_);
  }
}

ScopedAllocation::ScopedAllocation(DeviceMemory& memory, const void* bytes, size_t size_bytes)
    : memory_(memory) {
  const Allocation& allocation = memory.allocate(size_bytes);
  address_ = allocation.address();
  allocation.write(address_, bytes, size_bytes);
}

}  // namespace attune::sim
