// The matrix instructions: where their lanes keep the elements of A, B, C and D.

#include <cstring>

#include "simulator/failure.h"
#include "simulator/isa/host_vectors.h"
#include "simulator/isa/matrix_arithmetic.h"
#include "simulator/isa/numbers.h"
#include "simulator/isa/opcode_table.h"
#include "simulator/machine/launch.h"
#include "simulator/machine/wave.h"

namespace attune::sim {
namespace {

using Layout = Float8::Layout;

// Row or column i of A or B is in the lanes i + M g. Each such group g holds a run of consecutive k, packed
// little-endian. When a lane holds 32 elements, they are two runs of 16.
template <int kSize, int kDepth, int kElementBits, class Widen>
[[gnu::always_inline]] inline void unpack(const Lanes* registers, float (&matrix)[kDepth][kSize],
                                          Widen widen) {
  constexpr int kGroups = kLanes / kSize;
  constexpr int kPerLane = kDepth / kGroups;
  constexpr int kRun = std::min(kPerLane, 16);
  constexpr int kPerRegister = 32 / kElementBits;
  for (int element = 0; element < kPerLane; ++element) {
    const Lanes& packed = registers[element / kPerRegister];
    const int shift = kElementBits * (element % kPerRegister);
    for (int group = 0; group < kGroups; ++group) {
      const int k = element % kRun + kRun * (group + kGroups * (element / kRun));
      for (int i = 0; i < kSize; ++i) matrix[k][i] = widen(packed[i + kSize * group] >> shift);
    }
  }
}

// A row of C or D is M consecutive lanes of one register. Four rows go to four registers, the next four to
// the next group of lanes, and when the groups run out, to the next four registers.
template <int kSize, class Register>
auto* row_of(Register* registers, int row) {
  constexpr int kGroups = kLanes / kSize;
  return &registers[row % 4 + 4 * (row / 4 / kGroups)][kSize * (row / 4 % kGroups)];
}

// Matrix instructions ignore EXEC.
template <bool kIs8Bit, int kSize, int kDepth>
[[gnu::always_inline]] inline void multiply(Wave& wave, const Instruction& instruction,
                                            const Factors<kSize, kDepth>& factors) {
  alignas(32) MatrixRow<kSize> rows[kSize];
  const Operand& c = instruction.sources[2];
  for (int row = 0; row < kSize; ++row) {
    if (c.kind == Operand::Kind::vector) {
      std::memcpy(rows[row], row_of<kSize>(wave.vector(c.first), row), sizeof rows[row]);
    } else {
      std::fill_n(rows[row], kSize, as_float(c.constant));
    }
  }
  constexpr bool kExistsOnGfx942 = kSize * kDepth <= (kIs8Bit ? 512 : 256);
  if (wave.launch->chip.arch == Arch::gfx950) {
    for (int row = 0; row < kSize; ++row) add_chained_products(factors, row, rows[row]);
  } else if constexpr (kExistsOnGfx942) {
    add_grouped_products<kIs8Bit>(factors, rows);
  }
  for (int row = 0; row < kSize; ++row) {
    std::memcpy(row_of<kSize>(wave.vector(instruction.destinations[0].first), row), rows[row],
                sizeof rows[row]);
  }
}

void refuse_broadcast(const Instruction& instruction) {
  if (instruction.modifiers.cbsz != 0 || instruction.modifiers.blgp != 0) {
    fail(Status::launch_failure, "unsupported broadcast in a matrix instruction");
  }
}

template <int kSize, int kDepth, bool kIsHalf>
void multiply_16_bit(Wave& wave, const Instruction& instruction) {
  refuse_broadcast(instruction);
  const auto widen = [](uint32_t bits) { return kIsHalf ? from_half(bits) : from_bfloat(bits); };
  Factors<kSize, kDepth> factors;
  unpack<kSize, kDepth, 16>(wave.vector(instruction.sources[0].first), factors.a, widen);
  unpack<kSize, kDepth, 16>(wave.vector(instruction.sources[1].first), factors.b, widen);
  factors.smallest_normal_a = factors.smallest_normal_b = kIsHalf ? 0x1p-14F : 0x1p-126F;
  multiply<false>(wave, instruction, factors);
}

// The f8f6f4 forms name their types in cbsz and blgp, and the others in their opcode.
template <int kSize, int kDepth>
void multiply_8_bit(Wave& wave, const Instruction& instruction) {
  const Modifiers& modifiers = instruction.modifiers;
  bool is_e5m2[] = {instruction.has(kFirstIsBf8), instruction.has(kSecondIsBf8)};
  if (kSize * kDepth <= 512) {
    refuse_broadcast(instruction);
  } else {
    if (modifiers.cbsz > 1 || modifiers.blgp > 1)
      fail(Status::launch_failure, "unsupported 6-bit or 4-bit type");
    is_e5m2[0] = modifiers.cbsz == 1;
    is_e5m2[1] = modifiers.blgp == 1;
  }
  Factors<kSize, kDepth> factors;
  for (int source = 0; source < 2; ++source) {
    const Float8& format = Float8::of(wave.launch->chip.arch, is_e5m2[source] ? Layout::e5m2 : Layout::e4m3);
    unpack<kSize, kDepth, 8>(wave.vector(instruction.sources[source].first),
                             source == 0 ? factors.a : factors.b,
                             [&](uint32_t bits) { return format.decode(bits); });
    (source == 0 ? factors.smallest_normal_a : factors.smallest_normal_b) = format.smallest_normal();
  }
  multiply<true>(wave, instruction, factors);
}

template <int kSize>
void add_shapes(OpcodeTable& table) {
  const auto add = [&](int depth, const char* types, Handler handler, uint32_t cycles, uint32_t traits = 0) {
    table.add(fmt::format("v_mfma_f32_{0}x{0}x{1}_{2}", kSize, depth, types),
              {handler, Unit::matrix, "dssc", traits, cycles});
  };
  constexpr int kDepth = 256 / kSize;
  add(kDepth, "f16", vectorized<multiply_16_bit<kSize, kDepth, true>>(), kSize);
  add(kDepth, "bf16", vectorized<multiply_16_bit<kSize, kDepth, false>>(), kSize);
  add(2 * kDepth, "f16", vectorized<multiply_16_bit<kSize, 2 * kDepth, true>>(), kSize, kDoubleRate);
  add(2 * kDepth, "bf16", vectorized<multiply_16_bit<kSize, 2 * kDepth, false>>(), kSize, kDoubleRate);
  const Handler narrow = vectorized<multiply_8_bit<kSize, 2 * kDepth>>();
  add(2 * kDepth, "fp8_fp8", narrow, kSize);
  add(2 * kDepth, "bf8_fp8", narrow, kSize, kFirstIsBf8);
  add(2 * kDepth, "fp8_bf8", narrow, kSize, kSecondIsBf8);
  add(2 * kDepth, "bf8_bf8", narrow, kSize, kFirstIsBf8 | kSecondIsBf8);
  add(8 * kDepth, "f8f6f4", vectorized<multiply_8_bit<kSize, 8 * kDepth>>(), 2 * kSize, kDoubleRate);
}

}  // namespace

void add_matrix_opcodes(OpcodeTable& table) {
  add_shapes<16>(table);
  add_shapes<32>(table);
}

}  // namespace attune::sim
