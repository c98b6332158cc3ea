#include "templates/function/tile_function.h"

#include <bit>

#include "generator/numbers.h"
#include "generator/wave.h"
#include "templates/function/operations.h"
#include "templates/tile/column_values.h"

namespace attune::inline kernel_parts {

using expr::Node;
using expr::Op;

TileFunction::TileFunction(const expr::Graph& graph, const RowTile& work, const Coordinates& coordinates,
                           Value first_row, std::optional<Value> first_float)
    : graph_(&graph),
      traits_(traits_of(graph)),
      work_(work),
      where_(coordinates),
      first_row_(first_row),
      first_float_(first_float) {}

bool TileFunction::varies_by_query(int number) const {
  return (traits_[number].uses & (work_.only_head ? kUsesQuery : kUsesQuery | kUsesHead)) != 0;
}

bool TileFunction::varies_by_key(int number) const { return (traits_[number].uses & kUsesKey) != 0; }

void TileFunction::prepare() {
  for (int number = 0; number <= root(); ++number) {
    for (int query = 0; !varies_by_key(number) && query < where_.lane_queries(); ++query)
      value_of(number, {query, 0});
  }
}

std::optional<Value> TileFunction::needs_series() {
  std::optional<Value> needs;
  for (const Node& node : *graph_) {
    if (node.op != Op::kSoftcap || traits_[node.slots[1]].uses != 0) continue;
    const Value is_large = magnitude(value_of(node.slots[1], {})) > kLargeCap;
    needs = needs ? *needs | is_large : is_large;
  }
  return needs;
}

TileFunction TileFunction::over(Value first_key, const Tile& products, const Values& scales,
                                bool with_series) const {
  TileFunction function = *this;
  function.first_key_ = first_key;
  function.products_ = products;
  function.scales_ = scales;
  function.with_series_ = with_series;
  return function;
}

Value TileFunction::value_of(int number, Place at) {
  at = {varies_by_query(number) ? at.query : 0, varies_by_key(number) ? at.key : 0};
  const Key key{number, at.query, at.key};
  if (const auto found = values_.find(key); found != values_.end()) return found->second;
  const bool is_column_value = varies_by_query(number) == where_.keys_are_rows &&
                               varies_by_key(number) != where_.keys_are_rows &&
                               (where_.keys_are_rows ? at.query : at.key) >= 0;
  const Value value = is_column_value && traits_[number].is_costly ? spread(number, at) : make(number, at);
  return values_[key] = value;
}

Value TileFunction::spread(int number, Place at) {
  Builder& b = first_row_.builder();
  const bool is_bool = (*graph_)[number].type == expr::Type::kBool;
  Values own = own_columns(b, where_.layout, where_.keys_are_rows ? where_.queries : where_.keys);
  for (int column = -1; Value& value : own) {
    value = value_of(number, {column, column});
    if (is_bool) value = value.to(ir::kI32);
    --column;
  }
  const Value value = spread_columns(where_.layout, own)(where_.keys_are_rows ? at.query : at.key);
  return is_bool ? differ(value, 0) : value;
}

Value TileFunction::make(int number, Place at) {
  const Node& node = (*graph_)[number];
  if (node.op == Op::kScore) return where_.at(products_, at.query, at.key) * scales_[at.query];
  if (node.op < Op::kLoad) return leaf(node, at);
  if (node.op == Op::kTanh || node.op == Op::kSoftcap) return capped(node, at);
  if (const auto value = fused(number, at)) return *value;
  if (const auto value = ramp(number, at)) return *value;
  if (const auto value = by_power_of_two(node, at)) return *value;
  Values operands;
  for (const int operand : node.operands()) operands.push_back(value_of(operand, at));
  if (node.op != Op::kLoad) return compute(node, operands, traits_[number].decides);
  const Array& tensor =
      tensors_.try_emplace(node.integer, first_row_.builder(), node.integer, node.arity).first->second;
  return load_value(node, tensor, operands);
}

Value TileFunction::leaf(const Node& node, Place at) {
  Builder& b = first_row_.builder();
  const auto own_column = [&](int index, int columns) {
    return own_columns(b, where_.layout, columns)[-1 - index];
  };
  Point point;
  if (node.op == Op::kKey) {
    point.key = at.key < 0 ? first_key_ + own_column(at.key, where_.keys)
                           : first_key_ + where_.first_key(lane_index(b)) + where_.key_offset(at.key);
  } else if (node.op == Op::kHead || node.op == Op::kQuery || node.op == Op::kPosition) {
    if (!rows_.contains(at.query)) {
      const Value index =
          at.query < 0 ? own_column(at.query, where_.queries) : where_.query(lane_index(b), at.query);
      rows_[at.query] = work_.row(first_row_ + index);
    }
    point = {.head = rows_[at.query].head, .query = rows_[at.query].position};
  } else if (node.op == Op::kScalar && first_float_) {
    return *first_float_;
  }
  return leaf_value(node, work_.sequence, point);
}

// A sum takes in a product that varies as much as it does. That depends on the function alone.
std::optional<Value> TileFunction::fused(int number, Place at) {
  const Node& node = (*graph_)[number];
  const bool subtracts = node.op == Op::kSubtract;
  if (node.type != expr::Type::kFloat || (node.op != Op::kAdd && !subtracts) || traits_[number].decides)
    return std::nullopt;
  const auto varies_alike = [&](int term) {
    return ((traits_[term].uses ^ traits_[number].uses) & (kUsesQuery | kUsesKey)) == 0;
  };
  for (const Op op : {Op::kMultiply, Op::kScore}) {
    for (const int side : {1, 0}) {
      const Node& term = (*graph_)[node.slots[side]];
      if (term.op != op || !varies_alike(node.slots[side])) continue;
      const Value left =
          op == Op::kScore ? where_.at(products_, at.query, at.key) : value_of(term.slots[0], at);
      const Value right = op == Op::kScore ? scales_[at.query] : value_of(term.slots[1], at);
      const Value other = value_of(node.slots[1 - side], at);
      return fma(subtracts && side == 1 ? negate(left) : left, right,
                 subtracts && side == 0 ? negate(other) : other);
    }
  }
  return std::nullopt;
}

// A distance as a float, or its magnitude, is a row's first plus a constant. That is exact below 2^24, and
// saves a slow conversion for each score.
std::optional<Value> TileFunction::ramp(int number, Place at) {
  const Node& node = (*graph_)[number];
  if (node.op != Op::kConvert || node.type != expr::Type::kFloat || where_.keys_are_rows || at.key < 0)
    return std::nullopt;
  const bool is_magnitude = (*graph_)[node.slots[0]].op == Op::kAbs;
  const int distance = is_magnitude ? (*graph_)[node.slots[0]].slots[0] : node.slots[0];
  const int step = traits_[distance].key_step.value_or(0);
  if (step == 0) return std::nullopt;
  const Value value = signed_to_float(value_of(distance, {at.query, 0})) + step * where_.key_offset(at.key);
  return is_magnitude ? magnitude(value) : value;
}

std::optional<Value> TileFunction::by_power_of_two(const Node& node, Place at) {
  if ((node.op != Op::kFloorDivide && node.op != Op::kRemainder) || node.type != expr::Type::kInt)
    return std::nullopt;
  const Node& divisor = (*graph_)[node.slots[1]];
  const auto bits = static_cast<unsigned>(divisor.integer);
  if (divisor.op != Op::kConstant || divisor.integer <= 0 || !std::has_single_bit(bits)) return std::nullopt;
  const Value number = value_of(node.slots[0], at);
  return node.op == Op::kRemainder ? number & (bits - 1) : shift_right_signed(number, std::countr_zero(bits));
}

Value TileFunction::capped(const Node& node, Place at) {
  Builder& b = first_row_.builder();
  const bool of_score = (*graph_)[node.slots[0]].op == Op::kScore;
  const Value x = of_score ? where_.at(products_, at.query, at.key) : value_of(node.slots[0], at);
  const Value scale = of_score ? scales_[at.query] : b.f32(1);
  if (node.op == Op::kTanh) return soft_cap(x, scale, b.f32(1), b.constant(ir::kBool, 1));
  const Value cap = value_of(node.slots[1], at);
  // The caller has looked at a cap that is the same for all scores, unless there are no scores.
  const bool is_small = !with_series_ && traits_[node.slots[1]].uses == 0 && traits_[node.slots[0]].has_slope;
  return soft_cap(x, scale, cap, is_small ? std::nullopt : std::optional(magnitude(cap) > kLargeCap));
}

}  // namespace attune::inline kernel_parts
