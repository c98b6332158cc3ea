// Vector instructions on integers and bits.

#include <algorithm>
#include <bit>
#include <limits>

#include "simulator/isa/bits.h"
#include "simulator/isa/lane_operation.h"

namespace attune::sim {
namespace {

uint32_t low24(uint32_t value) { return value & 0xffffff; }
int64_t signed24(uint32_t value) { return sign_extend(value, 24); }

template <class T>
T median(T a, T b, T c) {
  return std::max(std::min(a, b), std::min(std::max(a, b), c));
}

enum class Sum { add, subtract, reverse_subtract };

template <Sum kSum>
int64_t exact_sum(int64_t a, int64_t b, int64_t carry = 0) {
  return kSum == Sum::add ? a + b + carry : kSum == Sum::subtract ? a - b - carry : b - a - carry;
}

template <class T, Sum kSum>
void saturating_sum(Wave& wave, const Instruction& instruction) {
  const Source<T> a(wave, instruction, 0);
  const Source<T> b(wave, instruction, 1);
  if (!instruction.modifiers.clamp) {
    write_each_lane(wave, instruction,
                    [&](int lane) { return static_cast<T>(exact_sum<kSum>(a[lane], b[lane])); });
    return;
  }
  write_each_lane(wave, instruction, [&](int lane) {
    return static_cast<T>(std::clamp<int64_t>(exact_sum<kSum>(a[lane], b[lane]),
                                              std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
  });
}

template <Sum kSum>
void sum_with_carry(Wave& wave, const Instruction& instruction) {
  refuse_integer_clamp(instruction);
  const Source<uint32_t> a(wave, instruction, 0);
  const Source<uint32_t> b(wave, instruction, 1);
  const LaneMask carry_in = wave.scalar(instruction.sources[2]);
  PerLane<uint8_t> carry_out;
  write_each_lane(wave, instruction, [&](int lane) {
    const int64_t sum = exact_sum<kSum>(a[lane], b[lane], carry_in >> lane & 1);
    carry_out[lane] = sum >> 32 != 0;
    return static_cast<uint32_t>(sum);
  });
  write_lane_mask(wave, instruction.destinations[1], carry_out);
}

template <class Narrow, class Wide>
void wide_multiply_add(Wave& wave, const Instruction& instruction) {
  refuse_integer_clamp(instruction);
  const Source<Narrow> a(wave, instruction, 0);
  const Source<Narrow> b(wave, instruction, 1);
  const Source<Wide> c(wave, instruction, 2);
  PerLane<uint8_t> bit64;
  write_each_lane(wave, instruction, [&](int lane) {
    const __int128 sum = static_cast<__int128>(Wide{a[lane]} * b[lane]) + c[lane];
    bit64[lane] = sum >> 64 & 1;
    return static_cast<uint64_t>(sum);
  });
  write_lane_mask(wave, instruction.destinations[1], bit64);
}

void shift_left_add64(Wave& wave, const Instruction& instruction) {
  const Source<uint64_t> a(wave, instruction, 0);
  const Source<uint32_t> shift(wave, instruction, 1);
  const Source<uint64_t> b(wave, instruction, 2);
  write_each_lane(wave, instruction, [&](int lane) {
    const uint32_t count = shift[lane] & 7;
    return (a[lane] << (count > 4 ? 0 : count)) + b[lane];
  });
}

void select(Wave& wave, const Instruction& instruction) {
  const Source<uint32_t> if_clear(wave, instruction, 0);
  const Source<uint32_t> if_set(wave, instruction, 1);
  const LaneMask condition = wave.scalar(instruction.sources[2]);
  write_each_lane(wave, instruction, [&](int lane) {
    const uint32_t mask = -static_cast<uint32_t>(condition >> lane & 1);
    return (if_set[lane] & mask) | (if_clear[lane] & ~mask);
  });
}

template <class T>
void truth_table(Wave& wave, const Instruction& instruction) {
  const Source<T> a(wave, instruction, 0);
  const Source<T> b(wave, instruction, 1);
  const Source<T> c(wave, instruction, 2);
  uint32_t rows[8];
  for (int row = 0; row < 8; ++row) rows[row] = -(instruction.modifiers.truth_table >> row & 1);
  const auto choose = [](uint32_t bit, uint32_t one, uint32_t zero) { return (bit & one) | (~bit & zero); };
  write_each_lane(wave, instruction, [&](int lane) {
    const auto given_a = [&](const uint32_t* row) {
      return choose(b[lane], choose(c[lane], row[3], row[2]), choose(c[lane], row[1], row[0]));
    };
    return static_cast<T>(choose(a[lane], given_a(rows + 4), given_a(rows)));
  });
}

[[gnu::always_inline]] inline uint32_t permuted_byte(uint32_t high, uint32_t low, uint32_t selector) {
  // Selectors 8 to 11 spread the sign of a 16-bit word.
  const bool is_sign = selector >= 8;
  const uint32_t index = is_sign ? (2 * selector + 1) & 7 : selector;
  const uint32_t byte = (index >= 4 ? high : low) >> (8 * (index & 3)) & 0xff;
  return selector > 12 ? 0xff : selector == 12 ? 0 : is_sign ? (byte >> 7) * 0xff : byte;
}

void add_arithmetic(OpcodeTable& table) {
  const auto add = [&](auto... definition) { add_lane_operation(table, definition...); };
  const auto add_handler = [&](const char* mnemonic, Handler handler, const char* operands,
                               uint32_t traits = 0) {
    table.add(mnemonic, {handler, Unit::vector, operands, traits});
  };
  add_handler("v_add_u32", vectorized<saturating_sum<uint32_t, Sum::add>>(), "dss");
  add_handler("v_sub_u32", vectorized<saturating_sum<uint32_t, Sum::subtract>>(), "dss");
  add_handler("v_subrev_u32", vectorized<saturating_sum<uint32_t, Sum::reverse_subtract>>(), "dss");
  add_handler("v_add_i32", saturating_sum<int32_t, Sum::add>, "dss");
  add_handler("v_sub_i32", saturating_sum<int32_t, Sum::subtract>, "dss");
  add_handler("v_add_u16", saturating_sum<uint16_t, Sum::add>, "dss");
  add_handler("v_sub_u16", saturating_sum<uint16_t, Sum::subtract>, "dss");
  add_handler("v_subrev_u16", saturating_sum<uint16_t, Sum::reverse_subtract>, "dss");
  add_handler("v_add_i16", saturating_sum<int16_t, Sum::add>, "dss", kKeepsHalf);
  add_handler("v_sub_i16", saturating_sum<int16_t, Sum::subtract>, "dss", kKeepsHalf);
  add_handler("v_add_co_u32", vectorized<sum_with_carry<Sum::add>>(), "ddss");
  add_handler("v_sub_co_u32", sum_with_carry<Sum::subtract>, "ddss");
  add_handler("v_subrev_co_u32", sum_with_carry<Sum::reverse_subtract>, "ddss");
  add_handler("v_addc_co_u32", vectorized<sum_with_carry<Sum::add>>(), "ddssm");
  add_handler("v_subb_co_u32", sum_with_carry<Sum::subtract>, "ddssm");
  add_handler("v_subbrev_co_u32", sum_with_carry<Sum::reverse_subtract>, "ddssm");
  add_handler("v_mad_u64_u32", vectorized<wide_multiply_add<uint32_t, uint64_t>>(), "ddsss", kQuarterRate);
  add_handler("v_mad_i64_i32", vectorized<wide_multiply_add<int32_t, int64_t>>(), "ddsss", kQuarterRate);
  add_handler("v_lshl_add_u64", vectorized<shift_left_add64>(), "dsss");
  add_handler("v_cndmask_b32", vectorized<select>(), "dssm");
  add_handler("v_bitop3_b32", vectorized<truth_table<uint32_t>>(), "dsss");
  add_handler("v_bitop3_b16", truth_table<uint16_t>, "dsss", kKeepsHalf);

  using U = uint32_t;
  add("v_add3_u32", [](U a, U b, U c) { return a + b + c; });
  add("v_lshl_add_u32", [](U a, U shift, U b) { return (a << (shift & 31)) + b; });
  add("v_add_lshl_u32", [](U a, U b, U shift) { return (a + b) << (shift & 31); });
  add("v_xad_u32", [](U a, U b, U c) { return (a ^ b) + c; });
  add("v_sad_u32", [](U a, U b, U c) { return std::max(a, b) - std::min(a, b) + c; });
  add("v_mul_lo_u32", [](U a, U b) { return a * b; }, kQuarterRate);
  add("v_mul_hi_u32", [](U a, U b) -> U { return uint64_t{a} * b >> 32; }, kQuarterRate);
  add("v_mul_hi_i32", [](int32_t a, int32_t b) -> U { return int64_t{a} * b >> 32; }, kQuarterRate);
  add("v_mul_u32_u24", [](U a, U b) { return low24(a) * low24(b); });
  add("v_mul_i32_i24", [](U a, U b) -> U { return signed24(a) * signed24(b); });
  add("v_mul_hi_u32_u24", [](U a, U b) -> U { return uint64_t{low24(a)} * low24(b) >> 32; });
  add("v_mul_hi_i32_i24", [](U a, U b) -> U { return signed24(a) * signed24(b) >> 32; });
  add("v_mad_u32_u24", [](U a, U b, U c) { return low24(a) * low24(b) + c; });
  add("v_mad_i32_i24", [](U a, U b, U c) -> U { return signed24(a) * signed24(b) + c; });
  add("v_mad_u32_u16", [](uint16_t a, uint16_t b, U c) { return U{a} * b + c; });
  add("v_mad_i32_i16", [](int16_t a, int16_t b, U c) -> U { return a * b + c; });
  add("v_mul_lo_u16", [](uint16_t a, uint16_t b) -> uint16_t { return U{a} * b; });
  const auto multiply_add16 = [](uint16_t a, uint16_t b, uint16_t c) -> uint16_t { return U{a} * b + c; };
  add("v_mad_legacy_u16", multiply_add16);
  add("v_mad_legacy_i16", multiply_add16);
  add("v_mad_u16", multiply_add16, kKeepsHalf);
  add("v_mad_i16", multiply_add16, kKeepsHalf);
}

template <class T>
void add_extrema(OpcodeTable& table, const std::string& type) {
  constexpr uint32_t kTraits = sizeof(T) == 2 ? uint32_t{kKeepsHalf} : 0;
  add_lane_operation(table, "v_min_" + type, [](T a, T b) { return std::min(a, b); });
  add_lane_operation(table, "v_max_" + type, [](T a, T b) { return std::max(a, b); });
  add_lane_operation(
      table, "v_min3_" + type, [](T a, T b, T c) { return std::min(std::min(a, b), c); }, kTraits);
  add_lane_operation(
      table, "v_max3_" + type, [](T a, T b, T c) { return std::max(std::max(a, b), c); }, kTraits);
  add_lane_operation(table, "v_med3_" + type, [](T a, T b, T c) { return median(a, b, c); }, kTraits);
}

void add_bitwise(OpcodeTable& table) {
  const auto add = [&](auto... definition) { add_lane_operation(table, definition...); };
  using U = uint32_t;
  const auto move = [](U a) { return a; };
  for (const char* mnemonic :
       {"v_mov_b32", "v_accvgpr_read_b32", "v_accvgpr_write_b32", "v_accvgpr_mov_b32"}) {
    add(mnemonic, move);
  }
  add("v_mov_b64", [](uint64_t a) { return a; });
  add("v_not_b32", [](U a) { return ~a; });
  add("v_and_b32", [](U a, U b) { return a & b; });
  add("v_or_b32", [](U a, U b) { return a | b; });
  add("v_xor_b32", [](U a, U b) { return a ^ b; });
  add("v_xnor_b32", [](U a, U b) { return ~(a ^ b); });
  add("v_or3_b32", [](U a, U b, U c) { return a | b | c; });
  add("v_and_or_b32", [](U a, U b, U c) { return (a & b) | c; });
  add("v_lshl_or_b32", [](U a, U shift, U b) { return a << (shift & 31) | b; });
  add("v_lshlrev_b32", [](U shift, U a) { return a << (shift & 31); });
  add("v_lshrrev_b32", [](U shift, U a) { return a >> (shift & 31); });
  add("v_ashrrev_i32", [](U shift, int32_t a) { return a >> (shift & 31); });
  add("v_lshlrev_b64", [](U shift, uint64_t a) { return a << (shift & 63); });
  add("v_lshrrev_b64", [](U shift, uint64_t a) { return a >> (shift & 63); });
  add("v_ashrrev_i64", [](U shift, int64_t a) { return a >> (shift & 63); });
  add("v_lshlrev_b16", [](uint16_t shift, uint16_t a) -> uint16_t { return a << (shift & 15); });
  add("v_lshrrev_b16", [](uint16_t shift, uint16_t a) -> uint16_t { return a >> (shift & 15); });
  add("v_ashrrev_i16", [](uint16_t shift, int16_t a) -> int16_t { return a >> (shift & 15); });
  add("v_bfe_u32", [](U a, U offset, U width) { return extract_field(a, offset & 31, width & 31); });
  add("v_bfe_i32", [](int32_t a, U offset, U width) { return extract_field(a, offset & 31, width & 31); });
  add("v_bfi_b32", [](U mask, U a, U b) { return (mask & a) | (~mask & b); });
  add("v_bfm_b32", [](U width, U offset) { return ((1U << (width & 31)) - 1) << (offset & 31); });
  add("v_alignbit_b32",
      [](U high, U low, U bits) -> U { return (uint64_t{high} << 32 | low) >> (bits & 31); });
  add("v_alignbyte_b32",
      [](U high, U low, U bytes) -> U { return (uint64_t{high} << 32 | low) >> (8 * (bytes & 3)); });
  add("v_bfrev_b32", [](U a) { return reverse_bits(a); });
  add("v_bcnt_u32_b32", [](U a, U b) -> U { return std::popcount(a) + b; });
  add("v_ffbh_u32", [](U a) { return first_one_from_top(a); });
  add("v_ffbh_i32", [](int32_t a) { return first_one_from_top<U>(a < 0 ? ~a : a); });
  add("v_ffbl_b32", [](U a) { return first_one_from_bottom(a); });
  add("v_perm_b32", [](U high, U low, U selectors) __attribute__((always_inline)) {
    return permuted_byte(high, low, selectors & 0xff) | permuted_byte(high, low, selectors >> 8 & 0xff) << 8 |
           permuted_byte(high, low, selectors >> 16 & 0xff) << 16 |
           permuted_byte(high, low, selectors >> 24) << 24;
  });
}

}  // namespace

void add_integer_opcodes(OpcodeTable& table) {
  add_arithmetic(table);
  add_bitwise(table);
  add_extrema<uint32_t>(table, "u32");
  add_extrema<int32_t>(table, "i32");
  add_extrema<uint16_t>(table, "u16");
  add_extrema<int16_t>(table, "i16");
}

}  // namespace attune::sim
