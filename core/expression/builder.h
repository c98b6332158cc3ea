// Makes a Graph from operations on values of any type: it promotes as Python does, folds constants, and
// shares equal nodes. A value is a node's place. Each call throws InputError if its operands do not suit it.
#pragma once

#include <map>
#include <tuple>

#include "core/expression/graph.h"

namespace attune::expr {

inline constexpr int kMaxExponent = 64;

class Builder {
 public:
  // A leaf, or a node whose operands already have the types that it needs.
  int add(const Node& node);
  // Any operation after kConvert in Op.
  int apply(Op op, std::vector<int> operands);
  int convert(int value, Type type);
  int load(int tensor, Element element, std::span<const int> indices);
  int power(int base, int exponent);

  Type type(int value) const { return nodes_[value].type; }

  // The nodes that `result` needs, depth first and from left to right, so that the order in which they were
  // made does not show.
  Graph finish(int result) const;

 private:
  // Floats go by their bits, which tells -0.0 from 0.0.
  using Key = std::tuple<Op, Type, Element, uint8_t, std::array<int, kMaxRank>, int32_t, uint32_t>;

  int simplified(const Node& node);
  int whole_power(int base, int exponent);

  Graph nodes_;
  std::map<Key, int> places_;
};

}  // namespace attune::expr
