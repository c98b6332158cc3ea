// The scalar ALU.

#include <algorithm>
#include <functional>

#include "simulator/isa/bits.h"
#include "simulator/isa/opcode_table.h"
#include "simulator/isa/operands.h"

namespace attune::sim {
namespace {

template <class T>
T read(const Wave& wave, const Operand& operand) {
  return sizeof(T) == 8 ? read_scalar64(wave, operand) : wave.scalar(operand);
}

template <class T>
void write(Wave& wave, const Operand& destination, T value) {
  if constexpr (sizeof(T) == 8) {
    wave.set_pair(destination.first, value);
  } else {
    wave.scalars[destination.first] = value;
  }
}

template <class Function, class = decltype(&Function::operator())>
struct ScalarOperation;

// With kWritesScc, SCC says whether the result is nonzero.
template <class Function, class Result, class... Parameters>
struct ScalarOperation<Function, Result (Function::*)(Parameters...) const> {
  static constexpr std::string_view kOperands = std::string_view("dss", 1 + sizeof...(Parameters));

  static void execute(Wave& wave, const Instruction& instruction) {
    const Result result = [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      return Function{}(read<Parameters>(wave, instruction.sources[kIndex])...);
    }(std::index_sequence_for<Parameters...>{});
    write(wave, instruction.destinations[0], result);
    if (instruction.has(kWritesScc)) wave.scalars[kScc] = result != 0;
  }
};

template <class Function>
void add_operation(OpcodeTable& table, const std::string& mnemonic, Function /*function*/, uint32_t traits) {
  using Operation = ScalarOperation<Function>;
  table.add(mnemonic, {Operation::execute, Unit::scalar, Operation::kOperands, traits});
}

// SCC is the carry, borrow or overflow: whether the exact result does not fit in T.
template <class T, int kSign>
void write_sum(Wave& wave, const Instruction& instruction, int64_t a, int64_t b) {
  const int64_t exact = a + kSign * (b + (instruction.has(kReadsScc) ? wave.scalars[kScc] : 0));
  write(wave, instruction.destinations[0], static_cast<T>(exact));
  wave.scalars[kScc] = static_cast<T>(exact) != exact;
}

template <class T, int kSign>
void sum(Wave& wave, const Instruction& instruction) {
  const int64_t shifted = int64_t{read<T>(wave, instruction.sources[0])} << instruction.opcode->parameter;
  write_sum<T, kSign>(wave, instruction, shifted, read<T>(wave, instruction.sources[1]));
}

template <class T, class Prefers>
void extremum(Wave& wave, const Instruction& instruction) {
  const T a = read<T>(wave, instruction.sources[0]);
  const T b = read<T>(wave, instruction.sources[1]);
  write(wave, instruction.destinations[0], Prefers{}(a, b) ? a : b);
  wave.scalars[kScc] = Prefers{}(a, b);
}

template <class T>
void select(Wave& wave, const Instruction& instruction) {
  write(wave, instruction.destinations[0], read<T>(wave, instruction.sources[wave.scalars[kScc] ? 0 : 1]));
}

template <class T>
void conditional_move(Wave& wave, const Instruction& instruction) {
  if (wave.scalars[kScc]) write(wave, instruction.destinations[0], read<T>(wave, instruction.sources[0]));
}

template <class T, bool kValue>
void set_bit(Wave& wave, const Instruction& instruction) {
  const T bit = T{1} << wave.scalar(instruction.sources[0]) % (8 * sizeof(T));
  const T old = read<T>(wave, instruction.destinations[0]);
  write<T>(wave, instruction.destinations[0], kValue ? old | bit : old & ~bit);
}

template <class T, bool kValue>
void test_bit(Wave& wave, const Instruction& instruction) {
  const T value = read<T>(wave, instruction.sources[0]);
  wave.scalars[kScc] = (value >> wave.scalar(instruction.sources[1]) % (8 * sizeof(T)) & 1) == kValue;
}

// The second operand has the type Right: a 16-bit one for the forms that hold it in the instruction.
template <class T, class Right, class Holds>
void compare(Wave& wave, const Instruction& instruction) {
  wave.scalars[kScc] =
      Holds{}(read<T>(wave, instruction.sources[0]), T{read<Right>(wave, instruction.sources[1])});
}

template <class T, class Right>
void add_comparisons(OpcodeTable& table, const std::string& prefix, const std::string& type) {
  const auto add = [&](const char* condition, Handler handler) {
    table.add(prefix + condition + type, {handler, Unit::scalar, "ss", kWritesScc});
  };
  add("eq_", compare<T, Right, std::equal_to<>>);
  add("lg_", compare<T, Right, std::not_equal_to<>>);
  add("lt_", compare<T, Right, std::less<>>);
  add("le_", compare<T, Right, std::less_equal<>>);
  add("gt_", compare<T, Right, std::greater<>>);
  add("ge_", compare<T, Right, std::greater_equal<>>);
}

template <class Function>
void save_exec(Wave& wave, const Instruction& instruction) {
  const LaneMask old = wave.exec();
  const LaneMask updated = Function{}(read<uint64_t>(wave, instruction.sources[0]), old);
  wave.set_pair(instruction.destinations[0].first, old);
  wave.set_pair(kExec, updated);
  wave.scalars[kScc] = updated != 0;
}

template <class Function>
void add_save_exec(OpcodeTable& table, const std::string& name, Function /*function*/) {
  table.add(name + "_saveexec_b64",
            {save_exec<Function>, Unit::scalar, "ds", kReadsExec | kWritesExec | kWritesScc});
}

template <class Function>
void add_logic(OpcodeTable& table, const std::string& name, Function function) {
  add_operation(table, name + "_b32", [](uint32_t a, uint32_t b) { return Function{}(a, b); }, kWritesScc);
  add_operation(table, name + "_b64", [](uint64_t a, uint64_t b) { return Function{}(a, b); }, kWritesScc);
  add_save_exec(table, name, function);
}

// The opcodes that come in both widths.
template <class U>
void add_bitwise(OpcodeTable& table, const std::string& bits) {
  using S = std::make_signed_t<U>;
  static constexpr uint32_t kLastBit = 8 * sizeof(U) - 1;
  const auto add = [&](const char* name, auto function, uint32_t traits) {
    add_operation(table, name + bits, function, traits);
  };
  add("s_mov_b", [](U a) { return a; }, 0);
  add("s_not_b", [](U a) { return ~a; }, kWritesScc);
  add("s_lshl_b", [](U a, uint32_t shift) { return a << (shift & kLastBit); }, kWritesScc);
  add("s_lshr_b", [](U a, uint32_t shift) { return a >> (shift & kLastBit); }, kWritesScc);
  add("s_ashr_i", [](S a, uint32_t shift) { return a >> (shift & kLastBit); }, kWritesScc);
  add(
      "s_bfe_u", [](U a, uint32_t at) { return extract_field(a, at & kLastBit, at >> 16 & 0x7f); },
      kWritesScc);
  add(
      "s_bfe_i", [](S a, uint32_t at) { return extract_field(a, at & kLastBit, at >> 16 & 0x7f); },
      kWritesScc);
  add(
      "s_bfm_b",
      [](uint32_t width, uint32_t at) { return ((U{1} << (width & kLastBit)) - 1) << (at & kLastBit); }, 0);
  add("s_brev_b", [](U a) { return reverse_bits(a); }, 0);
  add("s_bcnt1_i32_b", [](U a) { return std::popcount(a); }, kWritesScc);
  add("s_bcnt0_i32_b", [](U a) { return std::popcount<U>(~a); }, kWritesScc);
  add("s_ff1_i32_b", [](U a) { return first_one_from_bottom(a); }, 0);
  add("s_ff0_i32_b", [](U a) { return first_one_from_bottom<U>(~a); }, 0);
  add("s_flbit_i32_b", [](U a) { return first_one_from_top(a); }, 0);
  add_operation(
      table, sizeof(U) == 4 ? "s_flbit_i32" : "s_flbit_i32_i64",
      [](S a) { return first_one_from_top<U>(a < 0 ? ~a : a); }, 0);
  table.add("s_cselect_b" + bits, {select<U>, Unit::scalar, "dss", kReadsScc});
  table.add("s_cmov_b" + bits, {conditional_move<U>, Unit::scalar, "us", kReadsScc});
  table.add("s_bitset0_b" + bits, {set_bit<U, false>, Unit::scalar, "us"});
  table.add("s_bitset1_b" + bits, {set_bit<U, true>, Unit::scalar, "us"});
  table.add("s_bitcmp0_b" + bits, {test_bit<U, false>, Unit::scalar, "ss", kWritesScc});
  table.add("s_bitcmp1_b" + bits, {test_bit<U, true>, Unit::scalar, "ss", kWritesScc});
}

void add_immediate(Wave& wave, const Instruction& instruction) {
  write_sum<int32_t, 1>(wave, instruction, read<int32_t>(wave, instruction.destinations[0]),
                        read<int16_t>(wave, instruction.sources[0]));
}

void multiply_immediate(Wave& wave, const Instruction& instruction) {
  wave.scalars[instruction.destinations[0].first] *= read<int16_t>(wave, instruction.sources[0]);
}

void add_arithmetic(OpcodeTable& table) {
  const auto add_handler = [&](const char* mnemonic, Handler handler, uint32_t traits = 0) {
    table.add(mnemonic, {handler, Unit::scalar, "dss", kWritesScc | traits});
  };
  add_handler("s_add_u32", sum<uint32_t, 1>);
  add_handler("s_sub_u32", sum<uint32_t, -1>);
  add_handler("s_add_i32", sum<int32_t, 1>);
  add_handler("s_sub_i32", sum<int32_t, -1>);
  add_handler("s_addc_u32", sum<uint32_t, 1>, kReadsScc);
  add_handler("s_subb_u32", sum<uint32_t, -1>, kReadsScc);
  add_handler("s_min_u32", extremum<uint32_t, std::less<>>);
  add_handler("s_min_i32", extremum<int32_t, std::less<>>);
  add_handler("s_max_u32", extremum<uint32_t, std::greater_equal<>>);
  add_handler("s_max_i32", extremum<int32_t, std::greater_equal<>>);
  for (uint32_t shift = 1; shift <= 4; ++shift) {
    table.add("s_lshl" + std::to_string(shift) + "_add_u32",
              {sum<uint32_t, 1>, Unit::scalar, "dss", kWritesScc, shift});
  }
  table.add("s_addk_i32", {add_immediate, Unit::scalar, "us", kWritesScc});
  table.add("s_mulk_i32", {multiply_immediate, Unit::scalar, "us"});

  using U = uint32_t;
  const auto add = [&](const char* mnemonic, auto function, uint32_t traits = 0) {
    add_operation(table, mnemonic, function, traits);
  };
  add("s_mul_i32", [](U a, U b) { return a * b; });
  add("s_mul_hi_u32", [](U a, U b) -> U { return uint64_t{a} * b >> 32; });
  add("s_mul_hi_i32", [](int32_t a, int32_t b) -> U { return int64_t{a} * b >> 32; });
  add("s_abs_i32", [](U a) { return a >> 31 ? -a : a; }, kWritesScc);
  add("s_absdiff_i32", [](U a, U b) { return (a - b) >> 31 ? b - a : a - b; }, kWritesScc);
  add("s_movk_i32", [](U a) { return sign_extend(a, 16); });
  add("s_sext_i32_i16", [](U a) { return sign_extend(a, 16); });
  add("s_sext_i32_i8", [](U a) { return sign_extend(a, 8); });
  add("s_pack_ll_b32_b16", [](U a, U b) { return (a & 0xffff) | b << 16; });
  add("s_pack_lh_b32_b16", [](U a, U b) { return (a & 0xffff) | (b & 0xffff0000); });
  add("s_pack_hh_b32_b16", [](U a, U b) { return a >> 16 | (b & 0xffff0000); });
}

}  // namespace

void add_scalar_opcodes(OpcodeTable& table) {
  add_arithmetic(table);
  add_bitwise<uint32_t>(table, "32");
  add_bitwise<uint64_t>(table, "64");
  add_logic(table, "s_and", [](auto a, auto b) { return a & b; });
  add_logic(table, "s_or", [](auto a, auto b) { return a | b; });
  add_logic(table, "s_xor", [](auto a, auto b) { return a ^ b; });
  add_logic(table, "s_nand", [](auto a, auto b) { return ~(a & b); });
  add_logic(table, "s_nor", [](auto a, auto b) { return ~(a | b); });
  add_logic(table, "s_xnor", [](auto a, auto b) { return ~(a ^ b); });
  add_logic(table, "s_andn2", [](auto a, auto b) { return a & ~b; });
  add_logic(table, "s_orn2", [](auto a, auto b) { return a | ~b; });
  add_save_exec(table, "s_andn1", [](auto a, auto b) { return ~a & b; });
  add_save_exec(table, "s_orn1", [](auto a, auto b) { return ~a | b; });
  add_comparisons<int32_t, int32_t>(table, "s_cmp_", "i32");
  add_comparisons<uint32_t, uint32_t>(table, "s_cmp_", "u32");
  add_comparisons<uint64_t, uint64_t>(table, "s_cmp_", "u64");
  add_comparisons<int32_t, int16_t>(table, "s_cmpk_", "i32");
  add_comparisons<uint32_t, uint16_t>(table, "s_cmpk_", "u32");
}

}  // namespace attune::sim
