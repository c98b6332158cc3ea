// Tiles in registers.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "generator/builder.h"
#include "templates/tile/layout.h"

namespace attune::inline kernel_parts {

using ir::Builder;
using ir::concat;
using ir::require;
using ir::Value;
using ir::Values;
using ir::Var;

// The address `index` strides past `base`, in 64 bits. The index is an i32 that is not negative.
inline Value step(Value base, Value index, const ir::Operand& stride_bytes) {
  return ir::Operand(base, stride_bytes.site) + stride_bytes * index.to(ir::kI64, stride_bytes.site);
}

// A list of values for each of a lane's rows.
using Registers = std::vector<Values>;

// A value for each of a lane's elements of a row, which may be computed when it is asked for.
using ColumnValues = std::function<Value(int element)>;

inline Values all_of(const ColumnValues& values, int elements) {
  Values all(elements);
  for (int element = 0; element < elements; ++element) all[element] = values(element);
  return all;
}

// A matrix that a wave holds. In an f32 tile, tile[lane_row][element] is one element. A narrower type is
// packed, as the target's matrix instructions take it.
struct Tile {
  MatrixLayout layout;
  ir::Type type;  // Of an element. The chip's fp8 is kI8.
  Registers registers;

  static Tile zeros(Builder& b, const MatrixLayout& layout, int rows, int columns);

  Values& operator[](size_t lane_row) { return registers[lane_row]; }
  const Values& operator[](size_t lane_row) const { return registers[lane_row]; }
  int lane_rows() const { return registers.size(); }
  int rows() const { return lane_rows() * layout.rows_at_once; }
  int columns() const {
    return registers[0].size() * registers[0][0].type().bits() / type.bits() * layout.lanes_per_row;
  }
};

// Values that change together in a branch or a loop. Each `width` of them are kept as one vector.
class Vars {
 public:
  explicit Vars(const Values& initial, int width = 1, ir::Site site = ir::Site::current());

  Values get(ir::Site site = ir::Site::current()) const;
  void set(const Values& values, ir::Site site = ir::Site::current());

 private:
  int width_;
  std::vector<Var> parts_;
};

// A struct whose members are all Values, to and from the list of them.
template <class Struct>
Values members_of(const Struct& whole) {
  const auto members = std::bit_cast<std::array<Value, sizeof(Struct) / sizeof(Value)>>(whole);
  return {members.begin(), members.end()};
}

template <class Struct>
Struct with_members(const Values& values) {
  std::array<Value, sizeof(Struct) / sizeof(Value)> members;
  std::ranges::copy_n(values.begin(), members.size(), members.begin());
  return std::bit_cast<Struct>(members);
}

// Branches, and gives the struct of i32 values that the branch made.
template <class Struct>
Struct either(Value condition, const std::function<Struct()>& then,
              const std::function<Struct()>& otherwise) {
  Builder& b = condition.builder();
  Vars made(Values(sizeof(Struct) / sizeof(Value), b.i32(0)));
  b.when(condition, [&] { made.set(members_of(then())); }, [&] { made.set(members_of(otherwise())); });
  return with_members<Struct>(made.get());
}

// Vars for a Tile. A sum that products add to needs its layout's sum_width, or its elements would be
// copied into consecutive registers for every instruction.
class TileVar {
 public:
  explicit TileVar(const Tile& initial, int width = 1, ir::Site site = ir::Site::current());

  Tile get(ir::Site site = ir::Site::current()) const;
  void set(const Tile& tile, ir::Site site = ir::Site::current());

 private:
  MatrixLayout layout_;
  ir::Type type_;
  std::vector<Vars> rows_;
};

}  // namespace attune::inline kernel_parts
