#include "simulator/isa/operands.h"

#include "simulator/isa/dpp.h"
#include "simulator/isa/numbers.h"

namespace attune::sim {
namespace {

struct BitField {
  int shift;
  int width;

  uint32_t mask() const { return ~uint32_t{0} >> (32 - width) << shift; }
};

BitField field_of(Part part) {
  if (part == Part::dword) return {0, 32};
  if (part >= Part::word0) return {part == Part::word1 ? 16 : 0, 16};
  return {8 * static_cast<int>(part), 8};
}

bool is_16_bit(Format format) { return format == Format::bits16 || format == Format::f16; }

void extract(Lanes& lanes, BitField field, bool sign_extend) {
  const int above = 32 - field.shift - field.width;
  for (uint32_t& lane : lanes) {
    lane = sign_extend ? static_cast<int32_t>(lane << above) >> (32 - field.width)
                       : lane << above >> (32 - field.width);
  }
}

void apply_output_modifiers(const Wave& wave, const Modifiers& modifiers, Format format, Lanes& result) {
  // The hardware ignores omod in IEEE mode and while it keeps denormals.
  const bool scales = (wave.mode & (Wave::kIeee | Wave::kKeepsOutputDenormals)) == 0;
  for (uint32_t& lane : result) {
    float value = format == Format::f16 ? from_half(lane) : as_float(lane);
    if (scales) value *= modifiers.output_scale;
    if (modifiers.clamp) value = clamp_to_unit(value);
    lane = format == Format::f16 ? to_half(value) : as_bits(value);
  }
}

void insert(Lanes& result, const Lanes& old, BitField field, UnusedBits unused) {
  if (unused == UnusedBits::sign_extend) extract(result, {0, field.width}, true);
  for (int lane = 0; lane < kLanes; ++lane) {
    result[lane] <<= field.shift;
    if (unused != UnusedBits::sign_extend) result[lane] &= field.mask();
    if (unused == UnusedBits::preserve) result[lane] |= old[lane] & ~field.mask();
  }
}

}  // namespace

void read_modified(const Wave& wave, const Instruction& instruction, int source, Format format,
                   Lanes& lanes) {
  const Operand& operand = instruction.sources[source];
  if (operand.kind != Operand::Kind::vector) {
    const auto value = static_cast<uint32_t>(wave.scalar(operand));
    lanes.fill(operand.kind == Operand::Kind::real && is_16_bit(format) ? to_half(as_float(value)) : value);
  } else if (instruction.modifiers.dpp && source == 0) {
    lanes = DppRoute(instruction, wave.exec()).gather(*wave.vector(operand.first));
  } else {
    lanes = *wave.vector(operand.first);
  }
  const bool takes_high_half = is_16_bit(format) && (instruction.modifiers.op_sel >> source & 1) != 0;
  const Part part = takes_high_half ? Part::word1 : operand.part;
  if (part != Part::dword) extract(lanes, field_of(part), operand.sign_extend);
  if (operand.absolute || operand.negate) {
    const uint32_t sign = is_16_bit(format) ? 0x8000 : 0x80000000;
    const uint32_t kept = operand.absolute ? ~sign : ~uint32_t{0};
    const uint32_t flipped = operand.negate ? sign : 0;
    for (uint32_t& lane : lanes) lane = (lane & kept) ^ flipped;
  }
  if (format == Format::f32 && (wave.mode & Wave::kKeepsInputDenormals) == 0) {
    for (uint32_t& lane : lanes) lane = flush_denormal(lane);
  }
}

void write_modified(Wave& wave, const Instruction& instruction, Format format, Lanes& result) {
  const Modifiers& modifiers = instruction.modifiers;
  const Operand& destination = instruction.destinations[0];
  Lanes& target = *wave.vector(destination.first);
  const bool is_float = format == Format::f32 || format == Format::f16;
  if (is_float && (modifiers.clamp || modifiers.output_scale != 1)) {
    apply_output_modifiers(wave, modifiers, format, result);
  }
  if (format == Format::f32 && (wave.mode & Wave::kKeepsOutputDenormals) == 0) {
    for (uint32_t& lane : result) lane = flush_denormal(lane);
  }
  if (instruction.has(kKeepsHalf)) {
    insert(result, target, field_of(modifiers.high_destination ? Part::word1 : Part::word0),
           UnusedBits::preserve);
  } else if (destination.part != Part::dword) {
    insert(result, target, field_of(destination.part), modifiers.unused_bits);
  }
  if (modifiers.dpp) {
    write_masked(target, result, DppRoute(instruction, wave.exec()).written_lanes());
  } else {
    write_register(wave, destination.first, result);
  }
}

void broadcast_part(const Wave& wave, const Operand& operand, int part, Lanes& lanes) {
  lanes.fill(read_scalar64(wave, operand) >> (32 * part));
}

void write_masked(Lanes& to, const Lanes& from, LaneMask lanes) {
  if (lanes == kAllLanes) {
    to = from;
  } else {
    for_each_lane(lanes, [&](int lane) { to[lane] = from[lane]; });
  }
}

LaneMask write_lane_mask(Wave& wave, const Operand& destination, const PerLane<uint8_t>& bits) {
  LaneMask mask = 0;
  for (int first = 0; first < kLanes; first += 8) {
    uint64_t bytes = 0;
    std::memcpy(&bytes, &bits[first], sizeof bytes);
    // The multiplication gathers the low bit of each byte into the top byte.
    mask |= bytes * 0x0102040810204080 >> 56 << first;
  }
  mask &= wave.exec();
  wave.set_pair(destination.first, mask);
  return mask;
}

uint64_t read_scalar64(const Wave& wave, const Operand& operand) {
  if (operand.kind != Operand::Kind::real) return wave.scalar(operand);
  return std::bit_cast<uint64_t>(static_cast<double>(as_float(operand.constant)));
}

}  // namespace attune::sim
