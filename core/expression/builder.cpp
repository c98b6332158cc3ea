#include "core/expression/builder.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <string>

#include "core/error.h"
#include "core/expression/constants.h"

namespace attune::expr {
namespace {

constexpr int kNowhere = -1;

// An operation's operands are promoted to at least `least`, and refused past `most`.
struct TypeRange {
  Type least;
  Type most = Type::kFloat;
};

TypeRange operand_types(Op op) {
  if ((op >= Op::kFloor && op <= Op::kTanh) || op == Op::kDivide || op == Op::kSoftcap) return {Type::kFloat};
  if (op == Op::kNot || (op >= Op::kAnd && op <= Op::kXor)) return {Type::kBool, Type::kInt};
  if (op == Op::kShiftLeft || op == Op::kShiftRight) return {Type::kInt, Type::kInt};
  return {op == Op::kWhere ? Type::kBool : Type::kInt};
}

bool is_comparison(Op op) { return op >= Op::kLess && op <= Op::kNotEqual; }

// Checks the last operand, if it is a float constant. NaN that comes of folding is caught apart.
void require_domain(const Node& node, const Graph& graph) {
  if (node.arity == 0) return;
  const Node& last = graph[node.operands().back()];
  if (last.op != Op::kConstant || last.type != Type::kFloat) return;
  if (node.op == Op::kSqrt && last.real < 0) throw InputError("a negative number has no square root");
  if ((node.op == Op::kLog || node.op == Op::kLog2) && last.real < 0)
    throw InputError("a negative number has no logarithm");
  if ((node.op == Op::kFloorDivide || node.op == Op::kRemainder) && last.real == 0)
    throw InputError("// and % of floats cannot divide by 0");
}

// Copies the node at `place` and all that it needs. `copies` says where each node has gone.
int copy_depth_first(const Graph& from, int place, std::vector<int>& copies, Graph& to) {
  if (copies[place] != kNowhere) return copies[place];
  Node node = from[place];
  for (int slot = 0; slot < node.arity; ++slot)
    node.slots[slot] = copy_depth_first(from, node.slots[slot], copies, to);
  to.push_back(node);
  return copies[place] = static_cast<int>(to.size()) - 1;
}

int count_needed(const Graph& graph, int result) {
  std::vector<char> needed(graph.size());
  needed[result] = 1;
  for (int place = result; place >= 0; --place) {
    for (const int operand : graph[place].operands()) needed[operand] |= needed[place];
  }
  return static_cast<int>(std::ranges::count(needed, 1));
}

}  // namespace

int Builder::add(const Node& node) {
  require_domain(node, nodes_);
  if (const int same = simplified(node); same != kNowhere) return same;
  if (std::isnan(node.real)) throw InputError("the result is NaN");
  const Key key{node.op,
                node.type,
                node.element,
                node.arity,
                node.slots,
                node.integer,
                std::bit_cast<uint32_t>(node.real)};
  const auto [entry, is_new] = places_.try_emplace(key, static_cast<int>(nodes_.size()));
  if (is_new) nodes_.push_back(node);
  return entry->second;
}

// A call may give only the tensors that its functions' graphs read. No rule here drops a load, so that
// fold_functions keeps them all. But a text's graph lacks a load under `** 0`, or in an unused definition.
int Builder::simplified(const Node& node) {
  if (const auto constant = folded(node, nodes_)) return add(*constant);
  if (node.arity != 2) return kNowhere;
  for (const int side : {0, 1}) {
    const Node& one = nodes_[node.slots[side]];
    const int other = node.slots[1 - side];
    if ((node.op == Op::kAnd || node.op == Op::kOr) && one == bool_constant(node.op == Op::kAnd))
      return other;
    if (node.op != Op::kMultiply || one.op != Op::kTanh) continue;
    Node quotient = nodes_[one.slots[0]];
    if (quotient.op != Op::kDivide || quotient.slots[1] != other) continue;
    quotient.op = Op::kSoftcap;
    return add(quotient);
  }
  return kNowhere;
}

int Builder::apply(Op op, std::vector<int> operands) {
  if (op == Op::kWhere) operands[0] = convert(operands[0], Type::kBool);
  const std::span<int> promoted = std::span(operands).subspan(op == Op::kWhere ? 1 : 0);
  const TypeRange range = operand_types(op);
  Type common = range.least;
  for (const int operand : promoted) common = std::max(common, type(operand));
  if (common > range.most) throw InputError("a bitwise operator cannot take a float");
  for (int& operand : promoted) operand = convert(operand, common);
  Node node{.op = op,
            .type = is_comparison(op) ? Type::kBool : common,
            .arity = static_cast<uint8_t>(operands.size())};
  std::ranges::copy(operands, node.slots.begin());
  return add(node);
}

int Builder::convert(int value, Type to) {
  return type(value) == to ? value : add({.op = Op::kConvert, .type = to, .arity = 1, .slots = {value}});
}

int Builder::load(int tensor, Element element, std::span<const int> indices) {
  if (indices.size() > kMaxRank)
    throw InputError("a tensor has at most " + std::to_string(kMaxRank) + " axes");
  Node node{.op = Op::kLoad, .type = type_of(element), .element = element, .integer = tensor};
  for (const int index : indices) {
    if (type(index) == Type::kFloat) throw InputError("an index cannot be a float");
    node.slots[node.arity++] = convert(index, Type::kInt);
  }
  return add(node);
}

int Builder::whole_power(int base, int exponent) {
  if (exponent < 0)
    return apply(Op::kDivide, {add(int_constant(1)), whole_power(convert(base, Type::kFloat), -exponent)});
  if (exponent == 0) return convert(add(int_constant(1)), type(base));
  if (exponent == 1) return base;
  const int half = whole_power(base, exponent / 2);
  const int square = apply(Op::kMultiply, {half, half});
  return exponent % 2 == 0 ? square : apply(Op::kMultiply, {square, base});
}

int Builder::power(int base, int exponent) {
  const int real_exponent = convert(exponent, Type::kFloat);
  if (const Node node = nodes_[real_exponent];
      node.op == Op::kConstant && std::abs(node.real) <= kMaxExponent && node.real == std::floor(node.real)) {
    const Type common = std::max({Type::kInt, type(base), type(exponent)});
    return whole_power(convert(base, common), static_cast<int>(node.real));
  }
  const int real_base = convert(base, Type::kFloat);
  const Node node = nodes_[real_base];
  if (node.op != Op::kConstant || node.real <= 0) {
    throw InputError("a power needs a constant positive base, or a constant whole exponent from -" +
                     std::to_string(kMaxExponent) + " to " + std::to_string(kMaxExponent));
  }
  if (node.real == 2) return apply(Op::kExp2, {real_exponent});
  return apply(Op::kExp2, {apply(Op::kMultiply, {real_exponent, apply(Op::kLog2, {real_base})})});
}

Graph Builder::finish(int result) const {
  // Counting first bounds the recursion below.
  if (const int count = count_needed(nodes_, result); count > kMaxNodes) {
    throw InputError("it has " + std::to_string(count) + " values and operations, and the limit is " +
                     std::to_string(kMaxNodes));
  }
  Graph graph;
  std::vector<int> copies(nodes_.size(), kNowhere);
  copy_depth_first(nodes_, result, copies, graph);
  return graph;
}

}  // namespace attune::expr
