#include "templates/targets/cdna_staging.h"

#include "generator/wave.h"

namespace attune {
namespace {

constexpr ir::Type kChunk = ir::kI32[4];
// The last word of a buffer descriptor for raw, untyped bytes.
constexpr int kRawBuffer = 0x00020000;

// Bytes from `live_bytes` on read as zero. The whole offset goes in the vector register, because sources
// disagree on whether the scalar one counts toward the bound.
Value load_bounded(const KvRow& row, int byte) {
  Builder& b = row.base.builder();
  const Value buffer = b.op("rocdl.make.buffer.rsrc", {ir::kBuffer},
                            {row.base.bits_as(ir::kGlobalPointer), b.constant(ir::kI16, 0),
                             row.live_bytes.to(ir::kI64), b.i32(kRawBuffer)})[0];
  const Value offset = row.offset_bytes + byte;
  return b.op("rocdl.raw.ptr.buffer.load", {kChunk}, {buffer, offset, b.i32(0), b.i32(0)})[0];
}

}  // namespace

CdnaStaging::CdnaStaging(const Variant& variant, const Work& work, Value wave)
    : b_(wave.builder()),
      variant_(variant),
      plan_(plan_stages(variant)),
      first_key_(wave * plan_.copy.keys),
      source_(variant, work, plan_.copy,
              plan_.copy.gathered ? first_key_ + plan_.copy.first_row(lane_index(b_)) : first_key_),
      pages_({source_.look_up(work.blocks.begin), source_.look_up(work.blocks.begin + 1)}),
      keys_(load(Operand::kKeys, work.blocks.begin, pages_.get()[0])),
      // Where V lags, the first step reads none.
      values_(variant.schedule.value_lag() == 0
                  ? load(Operand::kValues, work.blocks.begin, pages_.get()[0])
                  : Tile(plan_.copy.rows_per_lane(),
                         Values(variant.problem.head_dim_v * element_bytes(variant.problem.dtype) /
                                    plan_.copy.bytes_at_once(),
                                b_.constant(kChunk, 0)))) {}

void CdnaStaging::advance(Value stage_offset, Value block) {
  const Tile pages = pages_.get();
  write(plan_.keys, stage_offset, keys_.get());
  keys_.set(load(Operand::kKeys, block, pages[1]));
  if (plan_.copy.transposing) {
    write_transposed(stage_offset + plan_.keys.bytes(), values_.get());
  } else {
    write(plan_.values, stage_offset + plan_.keys.bytes(), values_.get());
  }
  const int lag = variant_.schedule.value_lag();
  values_.set(load(Operand::kValues, block - lag, pages[1 - lag]));
}

void CdnaStaging::look_up(Value block) { pages_.set({pages_.get()[1], source_.look_up(block)}); }

Tile CdnaStaging::load(Operand operand, Value block, const Values& pages) const {
  const Problem& problem = variant_.problem;
  const int row_bytes =
      (operand == Operand::kKeys ? problem.head_dim : problem.head_dim_v) * element_bytes(problem.dtype);
  Tile chunks;
  for (const KvRow& row : source_.rows(operand, block, pages)) {
    chunks.emplace_back();
    for (int byte : plan_.copy.columns_bytes(row_bytes)) {
      chunks.back().push_back(plan_.copy.gathered
                                  ? b_.load(kChunk, step(row.base, row.offset_bytes, 1) + byte)
                                  : load_bounded(row, byte));
    }
  }
  return chunks;
}

void CdnaStaging::write(const SharedTile& tile, Value tile_offset, const Tile& chunks) const {
  const CopyPlan& copy = plan_.copy;
  const Value lane = lane_index(b_);
  const Value first = tile_offset + tile.offset(first_key_ + copy.first_row(lane), copy.first_byte(lane));
  for (size_t row = 0; row < chunks.size(); ++row) {
    for (size_t column = 0; column < chunks[row].size(); ++column) {
      b_.store_shared(tile.advance(first, copy.row_offset(row), copy.columns_bytes(tile.row_bytes)[column]),
                      chunks[row][column]);
    }
  }
}

// gfx942 has no transposing read, so each lane transposes its own chunks: for each channel it writes the
// values of up to a run of neighbouring keys.
void CdnaStaging::write_transposed(Value tile_offset, const Tile& chunks) const {
  const CopyPlan& copy = plan_.copy;
  const MatrixLayout layout = MatrixLayout::of(variant_.arch, variant_.schedule.matrix_rows);
  const int element = element_bytes(variant_.problem.dtype);
  const int channels = kChunkBytes / element;
  const int together = std::min(copy.rows_per_span(), layout.run);
  const Value lane = lane_index(b_);
  const Value first =
      tile_offset +
      plan_.values.offset(copy.first_byte(lane) / element,
                          transposed_column(layout, first_key_ + copy.first_row(lane)) * element);
  for (size_t row = 0; row < chunks.size(); row += together) {
    const int key_bytes = transposed_column(layout, copy.row_offset(row)) * element;
    for (size_t column = 0; column < chunks[row].size(); ++column) {
      for (int channel = 0; channel < channels; ++channel) {
        const int tile_row = column * copy.bytes_at_once() / element + channel;

        Values keys(together);
        for (int key = 0; key < together; ++key) {
          keys[key] = chunks[row + key][column].bits_as(ir::kI16[channels]).element(channel);
        }
        b_.store_shared(plan_.values.advance(first, tile_row, key_bytes), concat(keys));
      }
    }
  }
}

}  // namespace attune
