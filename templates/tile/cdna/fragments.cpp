#include "templates/tile/cdna/fragments.h"

#include "templates/tile/elements.h"

namespace attune::inline kernel_parts {
namespace {

constexpr int kHalfChunk = kChunkElements / 2;

// Each 16 lanes read 4 rows of 16 columns, 4 columns to a lane, and each lane receives one column's 4 rows.
FragmentReader transposing_reader(const SharedLayout& tile, const Factor& factor, const MatrixLayout& order,
                                  Value stage, int tile_offset, Value lane) {
  constexpr int kElementBytes = 2;
  const Value row = factor.depth().first + order.first_column(lane) + lane % 16 / 4;
  const Value column = factor.outer().first + order.row(lane, 0) / 16 * 16 + lane % 4 * 4;
  const Value first = stage + tile.offset(row, column * kElementBytes);
  return [=, &b = lane.builder()](int outer, int depth) {
    Values halves;
    for (int element : {0, kHalfChunk}) {
      const Value offset = tile.advance(first, factor.depth().skip + depth + order.column_offset(element),
                                        (factor.outer().skip + outer) * kElementBytes);
      halves.push_back(
          b.op("rocdl.ds.read.tr16.b64", {ir::kI16[4]}, {b.shared_pointer(offset + tile_offset)})[0].bits_as(
              ir::kI32[2]));
    }
    return concat(halves);
  };
}

}  // namespace

FragmentReader fragment_reader(const TargetSpec& spec, const Plan& plan, const Factor& factor,
                               const MatrixLayout& order, Value stage, int tile_offset, Value lane) {
  const SharedLayout& tile = plan.blocks[factor.index];
  const bool is_paired = plan.transposes(spec.streams[factor.index]);
  if (factor.sums_over_rows && !is_paired)
    return transposing_reader(tile, factor, order, stage, tile_offset, lane);

  // A fragment is one read if the block is stored in the order that is wanted, and otherwise two.
  const int reads = is_paired == (order.run == kHalfChunk) ? 1 : 2;
  const ir::Type type = ir::kI32[chunk_type(spec.type).count / reads];
  const int element = element_bytes(spec.type);
  const auto stored = [=, layout = plan.layout](auto depth) {
    return is_paired ? layout.paired(depth) : depth;
  };
  const Value row = factor.outer().first + order.row(lane, 0), first_byte = factor.depth().first * element;
  const Value lane_bytes = reads == 1 ? order.lane_in_row(lane) * (kChunkElements * element)
                                      : stored(order.first_column(lane)) * element;
  const Value first = stage + tile.offset(row, first_byte + lane_bytes);
  return [=, &b = lane.builder()](int outer, int depth) {
    Values parts;
    for (int read = 0; read < reads; ++read) {
      const int column = factor.depth().skip + depth + stored(order.column_offset(read * kHalfChunk));
      parts.push_back(b.load_shared(
          type, tile.advance(first, factor.outer().skip + outer, column * element) + tile_offset));
    }
    return concat(parts);
  };
}

}  // namespace attune::inline kernel_parts
