#include "templates/tile/column_values.h"

#include "generator/wave.h"
#include "templates/tile/spec.h"

namespace attune::inline kernel_parts {
namespace {

// The lanes that share the work have this many neighbouring rows. On CDNA they are one row of DPP.
int sharers(const MatrixLayout& layout) { return std::min(layout.rows_at_once, 16); }

Value cdna_from_row(const MatrixLayout& /*layout*/, Value value, int row) {
  constexpr int kRowBroadcast = 0x150;
  Builder& b = value.builder();
  const Value all = b.i32(0xF);
  return b.intrinsic("llvm.amdgcn.update.dpp", {value.type()},
                     {b.constant(value.type(), 0), value, b.i32(kRowBroadcast + row), all, all,
                      b.constant(ir::kBool, 1)})[0];
}

// The shuffle keeps the bits of the lane's own index that its mask has set.
Value hopper_from_row(const MatrixLayout& layout, Value value, int row) {
  Builder& b = value.builder();
  const Value keeps_columns = b.i32((layout.lanes_per_row - 1) << 8 | (wave_size(b.arch()) - 1));
  return b
      .intrinsic("llvm.nvvm.shfl.sync.idx.i32", {ir::kI32},
                 {b.i32(-1), value.bits_as(ir::kI32), b.i32(row * layout.lanes_per_row), keeps_columns})[0]
      .bits_as(value.type());
}

}  // namespace

Values own_columns(Builder& b, const MatrixLayout& layout, int columns) {
  const Value lane = lane_index(b);
  const Value first = layout.first_column(lane) + layout.column_offset(layout.row(lane, 0) % sharers(layout));
  Values own;
  for (int element = 0; element < columns / layout.lanes_per_row; element += sharers(layout))
    own.push_back(first + layout.column_offset(element));
  return own;
}

ColumnValues spread_columns(const MatrixLayout& layout, const Values& own) {
  const auto from_row = by_family(own[0].builder().arch(), cdna_from_row, hopper_from_row);
  return [=](int element) {
    return from_row(layout, own[element / sharers(layout)], element % sharers(layout));
  };
}

}  // namespace attune::inline kernel_parts
