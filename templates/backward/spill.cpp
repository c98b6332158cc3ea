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

Value spill_row(const Problem& problem, Value chain, Value band, Value key) {
  Builder& b = chain.builder();
  const Value tile = chain * argument(b, &BackwardArgs::spill_tiles) +
                     (band - argument(b, &BackwardArgs::first_band)) / bands_per_tile(problem);
  return step(argument(b, &BackwardArgs::spill), tile * argument(b, &BackwardArgs::spill_keys) + key,
              spilled_tile_rows(problem) * kElementBytes);
}

void store_spill(const Problem& problem, Value chain, Value band, Value offset, Value first_key,
                 const Tile& tile) {
  constexpr int kChunkWords = kChunkBytes / 4;
  Builder& b = chain.builder();
  const MatrixLayout& layout = tile.layout;
  const Value lane = lane_index(b);
  const Value first = step(spill_row(problem, chain, band, first_key),
                           band % bands_per_tile(problem) * band_queries(problem) + offset, kElementBytes);
  for (int lane_row = 0; lane_row < tile.lane_rows(); ++lane_row) {
    const Value row_bytes = layout.row(lane, lane_row) * (spilled_tile_rows(problem) * kElementBytes);
    const Value own = step(first, row_bytes + layout.lane_in_row(lane) * kChunkBytes, 1);
    const Values words = concat(tile[lane_row]).elements();
    for (size_t word = 0; word < words.size(); word += kChunkWords)
      b.store(own + word * 4 * layout.lanes_per_row, concat(std::span(words).subspan(word, kChunkWords)));
  }
}

}  // namespace attune::inline kernel_parts
