#include "templates/tile/plan.h"

#include <bit>
#include <numeric>

#include "core/integer.h"
#include "templates/tile/cdna/cdna.h"
#include "templates/tile/hopper/hopper.h"
#include "templates/tile/records.h"

namespace attune::inline kernel_parts {

namespace {

int bytes_of(const std::vector<SharedLayout>& tiles) {
  int bytes = 0;
  for (const SharedLayout& tile : tiles) bytes += tile.bytes();
  return bytes;
}

}  // namespace

int Plan::held_bytes() const { return bytes_of(held); }

int Plan::arrival_bytes() const { return bytes_of(arrivals); }

int Plan::stage_bytes() const {
  int bytes = 0;
  for (const SharedLayout& tile : blocks)
    bytes = overlaid ? std::max(bytes, tile.bytes()) : bytes + tile.bytes();
  return bytes;
}

Plan make_plan(const TargetSpec& spec) { return by_family(spec.arch, cdna_plan, hopper_plan)(spec); }

int sum_both_ways(TargetSpec& spec, int stream) {
  if (must_transpose(spec)) {
    spec.streams.push_back(spec.streams[stream]);
    spec.streams.back().repeats = stream;
    stream = static_cast<int>(spec.streams.size()) - 1;
  } else {
    spec.streams[stream].sums_both_ways = true;
  }
  spec.streams[stream].sums_over_rows = true;
  return stream;
}

Occupancy occupancy(const TargetSpec& spec, const Plan& plan, const Demand& demand) {
  return by_family(spec.arch, cdna_occupancy, hopper_occupancy)(spec, plan, demand);
}

SharedLayout swizzled(const TargetSpec& spec, int rows, int columns, int piece_bytes) {
  const int row_bytes = columns * element_bytes(spec.type), bank_bytes = traits(spec.arch).bank_bytes;
  return {rows, row_bytes, std::gcd(row_bytes, bank_bytes), piece_bytes, bank_bytes};
}

bool can_keep_rows(const TargetSpec& spec, int columns) {
  const bool can_gather = !is_fp8(spec.type) && columns % (2 * spec.matrix_rows) == 0;
  return spec.has_transposing_reads() || by_family(spec.arch, /*cdna=*/can_gather, /*hopper=*/false);
}

MatrixLayout ordered_layout(const TargetSpec& spec) {
  const MatrixLayout layout = sum_layout(spec.arch, spec.matrix_rows);
  return spec.gathers_columns() ? layout.with_run(2 * layout.run) : layout;
}

// An interleaved stream arrives transposed already.
bool must_transpose(const TargetSpec& spec) {
  return !(spec.has_transposing_reads() || spec.keeps_rows) ||
         std::ranges::any_of(spec.streams, &StreamSpec::interleaved);
}

CopyPlan plan_copy(const TargetSpec& spec, int copying_waves, int most_lanes_per_row) {
  constexpr int kMostSpan = 32;  // So that offsets within a span fit in 32 bits.
  CopyPlan copy{.lanes = wave_size(spec.arch),
                .rows = spec.block_rows / copying_waves,
                .transposing = must_transpose(spec)};
  // The more lanes share a row, the more neighbouring rows each lane has to transpose together.
  const int chunks = std::bit_ceil<unsigned>(spec.streams.back().padded_columns / kChunkElements);
  const int wanted = spec.record == KvRecord::kPlain ? std::min(chunks, most_lanes_per_row) : kRecordLanes;
  copy.lanes_per_row = std::max(wanted, copy.lanes / copy.rows);
  copy.span = std::gcd(std::gcd(copy.rows, kMostSpan), spec.page_rows);
  const int least_span = std::min(copy.rows_at_once() * (copy.transposing ? 2 : 1), copy.rows);
  const bool interleaved = std::ranges::any_of(spec.streams, &StreamSpec::interleaved);
  copy.gathered = interleaved || (spec.page_rows > 0 && copy.span < least_span);
  if (copy.gathered) copy.span = copy.rows;
  if (interleaved && spec.page_rows > 1) copy.rows_together = std::min(copy.rows_per_lane(), 4);
  return copy;
}

// For the blocks on their way through a thread, and their addresses.
int staging_registers(const TargetSpec& spec, const Plan& plan) {
  const CopyPlan& copy = plan.copy;
  int row = copy.gathered ? 4 / copy.rows_together : traits(spec.arch).bounded_loads ? 2 : 0;
  for (const StreamSpec& stream : spec.streams) {
    if (stream.repeats || plan.sends_directly(stream)) continue;
    if (spec.record != KvRecord::kPlain) {
      row += record_registers(layout_of(spec.record), stream.padded_columns);
      continue;
    }
    const int chunk = 2 * element_bytes(stream.type);
    row += ceil_div(stream.padded_columns, copy.columns_at_once()) *
           (stream.interleaved ? std::max(chunk, kChunkElements / copy.rows_together) : chunk);
  }
  return copy.rows_per_lane() * (row + (spec.hides_rows ? 1 : 0));
}

}  // namespace attune::inline kernel_parts
