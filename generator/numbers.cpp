#include "generator/numbers.h"

namespace attune::ir {
namespace {

Value unary(std::string_view name, Type result, Value operand, Site site) {
  return operand.builder().intrinsic(name, {result}, {operand}, site)[0];
}

}  // namespace

Value shift_right_signed(Value number, const Operand& count) {
  Builder& b = number.builder();
  return b.op("arith.shrsi", {number.type()}, {number, count.as(b, number.type())}, count.site)[0];
}

Value widen_signed(Value number, Site site) {
  return number.builder().op("arith.extsi", {kI64}, {number}, site)[0];
}

Value signed_to_float(Value number, Site site) {
  return number.builder().op("arith.sitofp", {kF32}, {number}, site)[0];
}

Value float_to_signed(Value number, Site site) { return unary("llvm.fptosi.sat", kI32, number, site); }

Value floor(Value number, Site site) { return unary("llvm.floor", kF32, number, site); }

Value count_ones(Value word, Site site) { return unary("llvm.ctpop", kI32, word, site); }

Value square_root(Value number, Site site) { return unary("llvm.sqrt", kF32, number, site); }

Value quick_square_root(Value number, Site site) {
  const bool amd = is_amd(number.builder().arch());
  return unary(amd ? "llvm.amdgcn.sqrt" : "llvm.nvvm.sqrt.approx.ftz.f", kF32, number, site);
}

}  // namespace attune::ir
