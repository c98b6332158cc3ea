// Reads, writes and atomics on the local data share.

#include "simulator/failure.h"
#include "simulator/isa/opcode_table.h"
#include "simulator/isa/operands.h"
#include "simulator/isa/transfer.h"
#include "simulator/machine/device_memory.h"

namespace attune::sim {
namespace {

Access lds_access(const Wave& wave, const Instruction& instruction, uint32_t offset, uint32_t bytes) {
  Access access;
  access.lanes = wave.exec();
  access.bytes = bytes;
  const Lanes& base = *wave.vector(instruction.sources[0].first);
  for (int lane = 0; lane < kLanes; ++lane) access.addresses[lane] = base[lane] + offset;
  return access;
}

// False if the wave moves no data.
bool read_lds(Wave& wave, Access& access, Lanes* payload) {
  announce_lds(wave, access);
  if (wave.addresses_only) return false;
  if (access.lanes != kAllLanes) std::memset(payload, kPoisonByte, (access.bytes + 3) / 4 * sizeof(Lanes));
  gather(access, payload,
         [&](int lane, void* to, auto size) { std::memcpy(to, &wave.lds[access.addresses[lane]], size); });
  return true;
}

// Two-address instructions have a stride, and the others a plain byte offset.
int address_count(Width width) { return width.stride == 0 ? 1 : 2; }

uint32_t offset_bytes(const Instruction& instruction, Width width, int address) {
  const Modifiers& modifiers = instruction.modifiers;
  if (width.stride == 0) return modifiers.offset;
  return (address == 0 ? modifiers.offset : modifiers.offset1) * width.stride * width.bytes;
}

void read(Wave& wave, const Instruction& instruction) {
  const Width width = Width::of(instruction);
  Payload payloads[2];
  bool has_data = false;
  for (int i = 0; i < address_count(width); ++i) {
    Access access = lds_access(wave, instruction, offset_bytes(instruction, width, i), width.bytes);
    has_data = read_lds(wave, access, payloads[i].data());
  }
  for (int i = 0; has_data && i < address_count(width); ++i) {
    write_loaded(wave, instruction.destinations[0].first + i * width.dwords(), width, payloads[i]);
  }
}

void write(Wave& wave, const Instruction& instruction) {
  const Width width = Width::of(instruction);
  for (int i = 0; i < address_count(width); ++i) {
    Access access = lds_access(wave, instruction, offset_bytes(instruction, width, i), width.bytes);
    Lanes buffer;
    access.is_write = true;
    access.data = stored_data(wave, instruction.data[i], width, buffer);
    announce_lds(wave, access);
    if (!wave.addresses_only) store_in_lds(wave, access, access.data);
  }
}

// Each lane fetches 8 bytes. A group of 16 lanes holds a block of 16 columns, row after row, and each lane of
// the group receives one column.
template <class Element>
void read_transposed(Wave& wave, const Instruction& instruction) {
  constexpr int kRows = 8 / sizeof(Element);
  Access access = lds_access(wave, instruction, instruction.modifiers.offset, 8);
  uint64_t address_bits = 0;
  for (const uint64_t address : access.addresses) address_bits |= address;
  if (access.lanes != kAllLanes || address_bits % 8 != 0) {
    wave.observer->report(wave, Problem::disputed,
                          "a transposed read needs all lanes active and 8-byte alignment");
  }
  Payload payload;
  if (!read_lds(wave, access, payload.data())) return;
  for (int group = 0; group < kLanes; group += 16) {
    Element block[kRows][16];
    for (int lane = 0; lane < 16; ++lane) {
      const uint32_t dwords[] = {payload[0][group + lane], payload[1][group + lane]};
      std::memcpy(&block[lane * kRows / 16][lane * kRows % 16], dwords, sizeof dwords);
    }
    for (int lane = 0; lane < 16; ++lane) {
      uint64_t column = 0;
      for (int row = 0; row < kRows; ++row)
        column |= uint64_t{block[row][lane]} << (row * 8 * sizeof(Element));
      payload[0][group + lane] = column;
      payload[1][group + lane] = column >> 32;
    }
  }
  write_loaded(wave, instruction.destinations[0].first, {.bytes = 8}, payload);
}

void atomic(Wave& wave, const Instruction& instruction) {
  Access access = lds_access(wave, instruction, instruction.modifiers.offset, 4);
  access.is_write = true;
  announce_lds(wave, access);
  if (wave.addresses_only) return;
  const auto apply = atomics()[instruction.opcode->parameter].apply;
  const Operand& returned = instruction.destinations[0];
  for_each_lane(access.lanes, [&](int lane) {
    uint32_t old = 0;
    std::memcpy(&old, &wave.lds[access.addresses[lane]], sizeof old);
    const uint32_t updated = apply(old, (*wave.vector(instruction.data[0].first))[lane]);
    std::memcpy(&wave.lds[access.addresses[lane]], &updated, sizeof updated);
    if (returned.count != 0) (*wave.vector(returned.first))[lane] = old;
  });
}

}  // namespace

void announce_lds(Wave& wave, Access& access) {
  LaneMask outside = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    outside |= LaneMask{access.addresses[lane] + access.bytes > wave.lds.size()} << lane;
  }
  outside &= access.lanes;
  if (outside != 0) {
    const int lane = std::countr_zero(outside);
    wave.observer->report(wave, Problem::outside_allocation,
                          fmt::format("lane {} {} {} bytes at offset {} of {} bytes of LDS", lane,
                                      access.is_write ? "writes" : "reads", access.bytes,
                                      access.addresses[lane], wave.lds.size()));
    access.lanes &= ~outside;
  }
  wave.observer->lds_access(wave, access);
}

void store_in_lds(Wave& wave, const Access& access, const Lanes* data) {
  scatter(access, data, [&](int lane, const void* from, auto size) {
    std::memcpy(&wave.lds[access.addresses[lane]], from, size);
  });
}

void add_lds_opcodes(OpcodeTable& table) {
  const auto add_read = [&](const std::string& form, Width width) {
    table.add("ds_read" + form, {read, Unit::lds, "da", kLoads, width.pack()});
  };
  const auto add_write = [&](const std::string& form, Width width) {
    table.add("ds_write" + form, {write, Unit::lds, width.stride == 0 ? "av" : "avv", kStores, width.pack()});
  };
  const auto add_both = [&](const std::string& form, Width width) {
    add_read(form, width);
    add_write(form, width);
  };
  for (const uint8_t bytes : {4, 8, 12, 16}) add_both(fmt::format("_b{}", 8 * bytes), {.bytes = bytes});
  for (const uint8_t bytes : {4, 8}) {
    add_both(fmt::format("2_b{}", 8 * bytes), {.bytes = bytes, .stride = 1});
    add_both(fmt::format("2st64_b{}", 8 * bytes), {.bytes = bytes, .stride = 64});
  }
  for (const uint8_t bytes : {1, 2}) {
    add_write(fmt::format("_b{}", 8 * bytes), {.bytes = bytes});
    add_write(fmt::format("_b{}_d16_hi", 8 * bytes), {.bytes = bytes, .half = Width::Half::high});
    for (const bool is_signed : {false, true}) {
      const std::string form = fmt::format("_{}{}", is_signed ? 'i' : 'u', 8 * bytes);
      add_read(form, {bytes, is_signed});
      add_read(form + "_d16", {bytes, is_signed, Width::Half::low});
      add_read(form + "_d16_hi", {bytes, is_signed, Width::Half::high});
    }
  }
  table.add("ds_read_b64_tr_b16", {read_transposed<uint16_t>, Unit::lds, "da", kLoads});
  table.add("ds_read_b64_tr_b8", {read_transposed<uint8_t>, Unit::lds, "da", kLoads});
  for (uint32_t index = 0; const Atomic& operation : atomics()) {
    table.add(fmt::format("ds_{}_{}", operation.lds_name, operation.lds_type),
              {atomic, Unit::lds, "av", kLoads | kStores, index});
    table.add(fmt::format("ds_{}_rtn_{}", operation.lds_name, operation.lds_type),
              {atomic, Unit::lds, "dav", kLoads | kStores, index++});
  }
}

}  // namespace attune::sim
