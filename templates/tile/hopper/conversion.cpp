#include "templates/tile/hopper/conversion.h"

#include "generator/wave.h"
#include "templates/tile/elements.h"
#include "templates/tile/hopper/ring.h"

namespace attune::inline kernel_parts {
namespace {

// A read takes long beside wgmma's, so the next few are on their way while one is converted.
template <class Read, class Write>
void pipelined(int count, int ahead, const Read& read, const Write& write) {
  std::vector<Values> values;
  for (int index = -ahead; index < count; ++index) {
    if (index + ahead < count) values.push_back(read(index + ahead));
    if (index >= 0) write(index, values[index]);
  }
}

}  // namespace

// Half of a wave takes one panel of a row. A swizzle repeats every 8 rows.
void widen_rows(const SharedTile& from, const SharedTile& to, Value first_row) {
  constexpr int kLanesPerRow = 16, kTurns = kConvertedRows / 2;
  Builder& b = first_row.builder();
  const Value lane = lane_index(b), row = first_row + lane / kLanesPerRow;
  const Value column = lane % kLanesPerRow * kChunkElements;
  const Value source = from.offset + from.layout.offset(row, column);
  const Value place = to.offset + to.layout.offset(row, column * 2);
  const auto more_rows = [&](int index) { return index % kTurns / 4 * 2 + index % 4 * 8; };
  const auto more_columns = [&](int index) { return index / kTurns * from.layout.panel_bytes; };
  pipelined(
      kTurns * from.layout.row_bytes / from.layout.panel_bytes, /*ahead=*/3,
      [&](int index) {
        return Values{
            b.load_shared(ir::kI32[2], from.layout.advance(source, more_rows(index), more_columns(index)))};
      },
      [&](int index, const Values& chunk) {
        b.store_shared(to.layout.advance(place, more_rows(index), 2 * more_columns(index)),
                       widen_fp8(chunk[0], DataType::kFp16));
      });
}

// Read as 16-bit elements and transposed, each 8 rows give a lane two rows of two columns. Two such words
// hold four paired rows of each of the two.
void transpose_rows(const SharedTile& from, const SharedTile& to, Value first_row) {
  constexpr int kEvenBytes = 0x6420, kOddBytes = 0x7531;
  Builder& b = first_row.builder();
  const Value lane = lane_index(b);
  // The upper lanes write their odd column first, so that the 8 columns of a write fall in different banks.
  const Value first_bytes = select(lane < 16, b.i32(kEvenBytes), kOddBytes);
  const Value column = lane % 8 * 2 + (lane / 4 % 2 ^ lane / 8 % 2);
  const Value source = from.offset + from.layout.offset(first_row + lane, b.i32(0));
  const Value place = to.offset + to.layout.offset(column, first_row + lane / 16 * kChunkBytes);
  pipelined(
      from.layout.row_bytes / kChunkBytes, /*ahead=*/1,
      [&](int index) {
        return b.intrinsic("llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.trans.b16", Builder::Types(4, ir::kI32),
                           {b.shared_pointer(from.layout.advance(source, 0, index * kChunkBytes))});
      },
      [&](int index, const Values& words) {
        Values operands = {shared_address(to.layout.advance(place, index * kChunkBytes, 0))};
        for (int first : {0, 2}) {
          for (Value bytes : {first_bytes, first_bytes ^ (kEvenBytes ^ kOddBytes)})
            operands.push_back(
                b.intrinsic("llvm.nvvm.prmt", {ir::kI32}, {words[first], words[first + 1], bytes})[0]);
        }
        b.assembly("stmatrix.sync.aligned.m8n8.x4.shared.b16 [$0], {$1, $2, $3, $4};", "r,r,r,r,r,~{memory}",
                   {}, operands);
      });
}

}  // namespace attune::inline kernel_parts
