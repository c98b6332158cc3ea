#include "generator/value.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

#include "generator/mlir_state.h"

namespace attune::ir {
namespace {

namespace arith = mlir::arith;
using Floats = arith::CmpFPredicate;
using Integers = arith::CmpIPredicate;

// The operands of one operation, with its numbers made into constants.
struct Unified {
  Unified(std::initializer_list<const Operand*> operands) : site((*operands.begin())->site) {
    const auto* typed = llvm::find_if(
        operands, [](const Operand* operand) { return std::holds_alternative<Value>(operand->content); });
    require(typed != operands.end(), "one operand must be a Value", site);
    model = std::get<Value>((*typed)->content);
    for (const Operand* operand : operands)
      values.push_back(unwrap(operand->as(model.builder(), model.type())));
  }

  template <class Op, class... Arguments>
  Value make(Type result, Arguments... arguments) const {
    return wrap(model.builder(), model.builder().state().create<Op>(site, arguments...), result);
  }

  Site site;
  Value model;
  llvm::SmallVector<mlir::Value, 3> values;
};

template <class IntegerOp, class FloatOp = void>
Value arithmetic(const Operand& a, const Operand& b) {
  const Unified in({&a, &b});
  const Type type = in.model.type();
  if constexpr (!std::is_void_v<FloatOp>) {
    if (type.is_float()) return in.make<FloatOp>(type, in.values[0], in.values[1]);
  }
  require(!type.is_float(), "this operation takes integers", in.site);
  return in.make<IntegerOp>(type, in.values[0], in.values[1]);
}

Value compare(Integers integers, Floats floats, const Operand& a, const Operand& b) {
  const Unified in({&a, &b});
  const Type result = kBool[in.model.type().count];
  return in.model.type().is_float() ? in.make<arith::CmpFOp>(result, floats, in.values[0], in.values[1])
                                    : in.make<arith::CmpIOp>(result, integers, in.values[0], in.values[1]);
}

template <class Op>
Value cast(Value value, Type type, Site site) {
  Builder::State& state = value.builder().state();
  return wrap(value.builder(), state.create<Op>(site, state.type(type), unwrap(value)), type);
}

}  // namespace

int Type::bits() const {
  switch (scalar) {
    case Scalar::kBool: return count;
    case Scalar::kI8: return 8 * count;
    case Scalar::kI16:
    case Scalar::kF16:
    case Scalar::kBf16: return 16 * count;
    case Scalar::kI32:
    case Scalar::kF32:
    case Scalar::kSharedPointer: return 32 * count;
    case Scalar::kI64:
    case Scalar::kGlobalPointer: return 64 * count;
    case Scalar::kBuffer: return 128 * count;
  }
  return 0;
}

Value Builder::constant(Type type, const Operand& number) {
  const mlir::Type element = state_->type(type[1]);
  const int64_t* whole = std::get_if<int64_t>(&number.content);
  require(whole != nullptr || type.is_float(), "an integer constant needs a whole number", number.site);
  mlir::TypedAttr attribute;
  if (type.is_float()) {
    attribute = state_->ops.getFloatAttr(element, whole ? double(*whole) : std::get<double>(number.content));
  } else {
    attribute = state_->ops.getIntegerAttr(element, llvm::APInt(type[1].bits(), *whole, true, true));
  }
  if (type.count > 1) {
    attribute = mlir::DenseElementsAttr::get(mlir::cast<mlir::ShapedType>(state_->type(type)), attribute);
  }
  return wrap(*this, state_->create<arith::ConstantOp>(number.site, attribute), type);
}

Value Operand::as(Builder& builder, Type type) const {
  const Value* value = std::get_if<Value>(&content);
  if (value == nullptr) return builder.constant(type, *this);
  require(value->handle() != nullptr, "a Value is used before it is given one", site);
  require(value->type() == type, "the operands differ in type", site);
  return *value;
}

Value Value::to(Type type, Site site) const {
  require(type.count == type_.count, "a conversion keeps the number of elements", site);
  if (type == type_) return *this;
  const bool widens = type.bits() > type_.bits();
  if (type_.is_float() != type.is_float()) {
    return type.is_float() ? cast<arith::UIToFPOp>(*this, type, site)
                           : cast<arith::FPToUIOp>(*this, type, site);
  }
  if (type.is_float()) {
    return widens ? cast<arith::ExtFOp>(*this, type, site) : cast<arith::TruncFOp>(*this, type, site);
  }
  return widens ? cast<arith::ExtUIOp>(*this, type, site) : cast<arith::TruncIOp>(*this, type, site);
}

Value Value::element(int index, Site site) const {
  require(index >= 0 && index < type_.count, "the element is outside the vector", site);
  if (type_.count == 1) return *this;
  return wrap(*builder_, builder_->state().create<mlir::vector::ExtractOp>(site, unwrap(*this), index),
              type_[1]);
}

Values Value::elements(Site site) const {
  Values all(type_.count);
  for (int index = 0; index < type_.count; ++index) all[index] = element(index, site);
  return all;
}

Value operator+(const Operand& a, const Operand& b) { return arithmetic<arith::AddIOp, arith::AddFOp>(a, b); }
Value operator-(const Operand& a, const Operand& b) { return arithmetic<arith::SubIOp, arith::SubFOp>(a, b); }
Value operator*(const Operand& a, const Operand& b) { return arithmetic<arith::MulIOp, arith::MulFOp>(a, b); }
Value operator/(const Operand& a, const Operand& b) {
  return arithmetic<arith::DivUIOp, arith::DivFOp>(a, b);
}
Value operator%(const Operand& a, const Operand& b) { return arithmetic<arith::RemUIOp>(a, b); }
Value operator&(const Operand& a, const Operand& b) { return arithmetic<arith::AndIOp>(a, b); }
Value operator|(const Operand& a, const Operand& b) { return arithmetic<arith::OrIOp>(a, b); }
Value operator^(const Operand& a, const Operand& b) { return arithmetic<arith::XOrIOp>(a, b); }
Value operator<<(const Operand& a, const Operand& b) { return arithmetic<arith::ShLIOp>(a, b); }
Value operator>>(const Operand& a, const Operand& b) { return arithmetic<arith::ShRUIOp>(a, b); }
Value operator<(const Operand& a, const Operand& b) { return compare(Integers::slt, Floats::OLT, a, b); }
Value operator<=(const Operand& a, const Operand& b) { return compare(Integers::sle, Floats::OLE, a, b); }
Value operator>(const Operand& a, const Operand& b) { return compare(Integers::sgt, Floats::OGT, a, b); }
Value operator>=(const Operand& a, const Operand& b) { return compare(Integers::sge, Floats::OGE, a, b); }
Value equal(const Operand& a, const Operand& b) { return compare(Integers::eq, Floats::OEQ, a, b); }
Value differ(const Operand& a, const Operand& b) { return compare(Integers::ne, Floats::UNE, a, b); }
Value min(const Operand& a, const Operand& b) { return arithmetic<arith::MinSIOp, arith::MinNumFOp>(a, b); }
Value unsigned_min(const Operand& a, const Operand& b) { return arithmetic<arith::MinUIOp>(a, b); }

Value max(const Operand& a, const Operand& b) {
  const Value result = arithmetic<arith::MaxSIOp, arith::MaxNumFOp>(a, b);
  // Without this flag AMD's back end quiets each operand first, which triples the instructions.
  if (auto op = unwrap(result).getDefiningOp<arith::MaxNumFOp>()) op.setFastmath(arith::FastMathFlags::nnan);
  return result;
}

Value negate(Value number, Site site) {
  return number.type().is_float() ? cast<arith::NegFOp>(number, number.type(), site)
                                  : Operand(0, site) - number;
}

Value fma(const Operand& a, const Operand& b, const Operand& addend) {
  const Unified in({&a, &b, &addend});
  return in.make<mlir::math::FmaOp>(in.model.type(), in.values[0], in.values[1], in.values[2]);
}

Value select(Value condition, const Operand& if_true, const Operand& if_false) {
  const Unified in({&if_true, &if_false});
  require(condition.type().scalar == Scalar::kBool, "a condition must be a bool", in.site);
  return in.make<arith::SelectOp>(in.model.type(), unwrap(condition), in.values[0], in.values[1]);
}

Value concat(std::span<const Value> parts, Site site) {
  require(!parts.empty(), "a vector needs an element", site);
  if (parts.size() == 1) return parts[0];
  llvm::SmallVector<mlir::Value> elements;
  for (Value part : parts) {
    require(part.type().scalar == parts[0].type().scalar, "the parts differ in type", site);
    for (Value element : part.elements(site)) elements.push_back(unwrap(element));
  }
  Builder& builder = parts[0].builder();
  const Type type = parts[0].type()[elements.size()];
  Builder::State& state = builder.state();
  return wrap(builder, state.create<mlir::vector::FromElementsOp>(site, state.type(type), elements), type);
}

Value slice(Value vector, int first, int count, Site site) {
  Values elements(count);
  for (int index = 0; index < count; ++index) elements[index] = vector.element(first + index, site);
  return concat(elements, site);
}

}  // namespace attune::ir
