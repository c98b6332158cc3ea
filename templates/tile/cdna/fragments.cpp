#include "templates/tile/cdna/fragments.h"

#include "templates/tile/elements.h"

namespace attune::inline kernel_parts {
namespace {

constexpr int kHalfChunk = kChunkElements / 2;

// Each 16 lanes read a few rows of 16 columns, 8 bytes to a lane, and each lane receives one column of those.
FragmentReader transposing_reader(const SharedLayout& tile, const Factor& factor, const MatrixLayout& order,
                                  DataType dtype, Value stage, int tile_offset, Value lane) {
  const int element_bytes = attune::element_bytes(dtype);
  const int at_once = 8 / element_bytes, lanes_per_row = 16 / at_once;
  const Value row =
      factor.depth().first + order.first_column(lane) + order.column_offset(lane % 16 / lanes_per_row);
  const Value column = factor.outer().first + order.row(lane, 0) / 16 * 16 + lane % lanes_per_row * at_once;
  const Value first = stage + tile.offset(row, column * element_bytes);
  return [=, &b = lane.builder()](int outer, int depth) {
    Values parts;
    for (int element = 0; element < kChunkElements; element += at_once) {
      const Value offset = tile.advance(first, factor.depth().skip + depth + order.column_offset(element),
                                        (factor.outer().skip + outer) * element_bytes);
      const Value pointer = b.shared_pointer(offset + tile_offset);
      parts.push_back(element_bytes == 1
                          ? b.op("rocdl.ds.read.tr8.b64", {ir::kI32[2]}, {pointer})[0]
                          : b.op("rocdl.ds.read.tr16.b64", {ir::kI16[4]}, {pointer})[0].bits_as(ir::kI32[2]));
    }
    return concat(parts);
  };
}

// A lane reads a word of each of its rows: two neighbouring columns, which go to two MFMAs.
FragmentReader gathering_reader(const SharedLayout& tile, const Factor& factor, const MatrixLayout& order,
                                DataType dtype, Value stage, int tile_offset, Value lane) {
  const int element_bytes = attune::element_bytes(dtype);
  const Value first = stage + tile.offset(factor.depth().first + order.first_column(lane),
                                          (factor.outer().first + 2 * order.row(lane, 0)) * element_bytes);
  return [=, &b = lane.builder()](int outer, int depth) {
    Values words;
    for (int element = 0; element < kChunkElements; ++element) {
      const Value offset = tile.advance(first, factor.depth().skip + depth + order.column_offset(element),
                                        (factor.outer().skip + outer) * element_bytes);
      words.push_back(b.load_shared(ir::kI32, offset + tile_offset));
    }
    return concat(words);
  };
}

}  // namespace

Value gathered_fragment(Value words, int half) {
  Builder& b = words.builder();
  const Value bytes = b.i32(half == 0 ? 0x05040100 : 0x07060302);
  Values pairs;
  for (int element = 0; element < kChunkElements; element += 2)
    pairs.push_back(b.intrinsic("llvm.amdgcn.perm", {ir::kI32},
                                {words.element(element + 1), words.element(element), bytes})[0]);
  return concat(pairs);
}

FragmentReader fragment_reader(const TargetSpec& spec, const Plan& plan, const Factor& factor,
                               const MatrixLayout& order, Value stage, int tile_offset, Value lane) {
  const SharedLayout& tile = plan.blocks[factor.index];
  const bool is_paired = plan.transposes(spec.streams[factor.index]);
  if (factor.sums_over_rows && !is_paired) {
    return (spec.gathers_columns() ? gathering_reader : transposing_reader)(tile, factor, order, spec.type,
                                                                            stage, tile_offset, lane);
  }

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
