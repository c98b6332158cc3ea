#include "templates/backward/spill.h"

#include "core/backward_args.h"
#include "core/contract.h"
#include "generator/wave.h"
#include "templates/attention/arguments.h"

namespace attune::inline kernel_parts {
namespace {

constexpr int kElementBytes = 2;

int bands_per_tile(const Problem& problem) { return spilled_tile_rows(problem) / band_queries(problem); }

}  // namespace

StreamSpec spill_stream(const Problem& problem, const MatrixLayout& layout) {
  const int piece_bytes = layout.lanes_per_row * kChunkBytes;
  return {.type = problem.dtype,
          .columns = spilled_tile_rows(problem),
          .padded_columns = spilled_tile_rows(problem),
          .sums_over_rows = true,
          .piece_bytes = piece_bytes,
          .piece_stride_bytes = layout.rows_at_once * piece_bytes};
}

Value spill_row(const Problem& problem, const MatrixLayout& layout, Value chain, Value band, Value key) {
  Builder& b = chain.builder();
  const StreamSpec stream = spill_stream(problem, layout);
  const Value tile = chain * argument(b, &BackwardArgs::spill_tiles) +
                     (band - argument(b, &BackwardArgs::first_band)) / bands_per_tile(problem);
  const Value in_group = key % layout.rows_at_once;
  // The whole of it is within kMaxBackwardScratchBytes.
  const Value group_bytes =
      (tile * argument(b, &BackwardArgs::spill_keys) + key - in_group) * (stream.columns * kElementBytes);
  return step(argument(b, &BackwardArgs::spill), group_bytes + in_group * stream.piece_bytes, 1);
}

void store_spill(const Problem& problem, Value chain, Value band, Value offset, Value first_key,
                 const Tile& tile) {
  constexpr int kChunkWords = kChunkBytes / 4;
  Builder& b = chain.builder();
  const MatrixLayout& layout = tile.layout;
  const StreamSpec stream = spill_stream(problem, layout);
  const Value lane = lane_index(b), column = band % bands_per_tile(problem) * band_queries(problem) + offset;
  const Value first = step(spill_row(problem, layout, chain, band, first_key),
                           stream.offset_bytes(column * kElementBytes), 1);
  const Value own =
      step(first, layout.row(lane, 0) * stream.piece_bytes + layout.lane_in_row(lane) * kChunkBytes, 1);
  for (int lane_row = 0; lane_row < tile.lane_rows(); ++lane_row) {
    const int group_bytes = lane_row * layout.rows_at_once * stream.columns * kElementBytes;
    const Values words = concat(tile[lane_row]).elements();
    for (size_t piece = 0; piece < words.size() / kChunkWords; ++piece) {
      b.store(own + (group_bytes + piece * stream.piece_stride_bytes),
              concat(std::span(words).subspan(piece * kChunkWords, kChunkWords)));
    }
  }
}

}  // namespace attune::inline kernel_parts
