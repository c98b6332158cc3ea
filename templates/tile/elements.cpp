#include "templates/tile/elements.h"

#include "generator/wave.h"
#include "templates/tile/spec.h"

namespace attune::inline kernel_parts {
namespace {

Value cdna_to_fp8(std::span<const Value> four, ir::Site site) {
  Builder& b = four[0].builder();
  // Each conversion keeps the other half of a word. Starting from one that dies here saves a move.
  Value word = four[0].bits_as(ir::kI32, site);
  for (int half : {0, 1}) {
    word = b.intrinsic("llvm.amdgcn.cvt.pk.fp8.f32", {ir::kI32},
                       {four[2 * half], four[2 * half + 1], word, b.constant(ir::kBool, half)}, site)[0];
  }
  return word;
}

Value hopper_to_fp8(std::span<const Value> four, ir::Site site) {
  Builder& b = four[0].builder();
  const auto pair = [&](int first) {
    return b.intrinsic("llvm.nvvm.ff.to.e4m3x2.rn", {ir::kI16}, {four[first + 1], four[first]}, site)[0];
  };
  return concat({pair(0), pair(2)}, site).bits_as(ir::kI32, site);
}

// These two give the pair of fp8 values in one half of a word as f32.
Value cdna_to_floats(Value word, int half) {
  Builder& b = word.builder();
  return b.intrinsic("llvm.amdgcn.cvt.pk.f32.fp8", {ir::kF32[2]}, {word, b.constant(ir::kBool, half)})[0];
}

Value hopper_to_halves(Value word, int half) {
  return word.builder().intrinsic("llvm.nvvm.e4m3x2.to.f16x2.rn", {ir::kF16[2]},
                                  {word.bits_as(ir::kI16[2]).element(half)})[0];
}

Value hopper_to_floats(Value word, int half) { return hopper_to_halves(word, half).to(ir::kF32[2]); }

// With widens_fp8. It takes only the scale's exponent.
Value cdna_widen(Value word, int half, DataType dtype, Value scale) {
  Builder& b = word.builder();
  const char* name = dtype == DataType::kBf16 ? "llvm.amdgcn.cvt.scalef32.pk.bf16.fp8"
                                              : "llvm.amdgcn.cvt.scalef32.pk.f16.fp8";
  return b.intrinsic(name, {element_type(dtype)[2]}, {word, scale, b.constant(ir::kBool, half)})[0].bits_as(
      ir::kI32);
}

// These two widen such a pair.
Value cdna_from_fp8(Value word, int half, DataType dtype) {
  Builder& b = word.builder();
  if (traits(b.arch()).widens_fp8) return cdna_widen(word, half, dtype, b.f32(1));
  const Value pair = cdna_to_floats(word, half);
  if (dtype == DataType::kBf16) return upper_halves(pair.element(0), pair.element(1));
  return b.intrinsic("llvm.amdgcn.cvt.pkrtz", {ir::kF16[2]}, pair.elements())[0].bits_as(ir::kI32);
}

Value hopper_from_fp8(Value word, int half, DataType dtype) {
  if (dtype == DataType::kFp16) return hopper_to_halves(word, half).bits_as(ir::kI32);
  const Value wide = hopper_to_floats(word, half);
  return upper_halves(wide.element(0), wide.element(1));
}

Values convert_and_pack(const Values& values, DataType dtype, ir::Site site) {
  const auto to_fp8 = by_family(values[0].builder().arch(), cdna_to_fp8, hopper_to_fp8);
  const size_t per_word = 4 / element_bytes(dtype);
  Values words;
  for (size_t index = 0; index < values.size(); index += per_word) {
    const auto some = std::span(values).subspan(index, per_word);
    words.push_back(is_fp8(dtype)
                        ? to_fp8(some, site)
                        : concat(some, site).to(element_type(dtype)[2], site).bits_as(ir::kI32, site));
  }
  return words;
}

}  // namespace

Values round_to_words(Values values, DataType dtype, ir::Site site) {
  // LLVM would merge a value's last product into CDNA's fp16 conversion. That rounds once where another
  // kernel may round twice, and whether its half-word result needs a wait state is in doubt.
  if (dtype == DataType::kFp16 && by_family(values[0].builder().arch(), /*cdna=*/true, /*hopper=*/false)) {
    for (Value& value : values) value = pin(value, site);
  }
  return convert_and_pack(values, dtype, site);
}

Values round_operand(const Values& values, DataType dtype) {
  if (dtype != DataType::kBf16 || traits(values[0].builder().arch()).rounds_to_bf16)
    return convert_and_pack(values, dtype, ir::Site::current());
  constexpr int kHalfUlp = 0x8000;
  Values words;
  for (size_t index = 0; index < values.size(); index += 2) {
    const Value low = values[index].bits_as(ir::kI32) + kHalfUlp;
    words.push_back(upper_halves(low, values[index + 1].bits_as(ir::kI32) + kHalfUlp));
  }
  return words;
}

Value widen_fp8(Value chunk, DataType dtype) {
  const auto from_fp8 = by_family(chunk.builder().arch(), cdna_from_fp8, hopper_from_fp8);
  Values pairs;
  for (Value word : chunk.elements()) {
    for (int half : {0, 1}) pairs.push_back(from_fp8(word, half, dtype));
  }
  return concat(pairs);
}

Value scale_fp8_to_bf16(Value chunk, Value scale, bool is_power_of_two) {
  const Arch arch = chunk.builder().arch();
  const auto scaled_pair = [&](Value word, int half) {
    if (is_power_of_two && traits(arch).widens_fp8) return cdna_widen(word, half, DataType::kBf16, scale);
    const Value pair = by_family(arch, cdna_to_floats, hopper_to_floats)(word, half) * concat({scale, scale});
    return is_power_of_two ? upper_halves(pair.element(0), pair.element(1))
                           : round_operand(pair.elements(), DataType::kBf16)[0];
  };
  Values pairs;
  for (const Value word : chunk.elements()) {
    for (const int half : {0, 1}) pairs.push_back(scaled_pair(word, half));
  }
  return concat(pairs);
}

}  // namespace attune::inline kernel_parts
