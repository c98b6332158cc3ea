#include "templates/tile/staging.h"

#include "generator/wave.h"
#include "templates/tile/elements.h"
#include "templates/tile/records.h"

namespace attune::inline kernel_parts {
namespace {

constexpr int kIdBytes = sizeof(int32_t);

ir::Type bits_type(DataType dtype) { return is_fp8(dtype) ? ir::kI8 : ir::kI16; }

}  // namespace

Staging::Staging(const TargetSpec& spec, const Plan& plan, const Sweep& sweep, Value wave, bool blank_lagging)
    : b_(wave.builder()),
      spec_(spec),
      plan_(plan),
      source_(sweep.source),
      first_row_(wave * plan.copy.rows),
      addresses_(sweep, plan.copy, first_row_),
      pages_(addresses_.look_up(sweep.blocks.begin)),
      pages_before_(pages_.get()),
      looked_up_(addresses_.look_up(sweep.blocks.begin + 1)) {
  const Value first = sweep.blocks.begin;
  pages_.set(addresses_.in_pool(pages_.get()));
  if (plan.lookup_bytes > 0) {
    looked_up_.set(addresses_.in_pool(looked_up_.get()));
    send_lookups(first + 2);
  }
  for (size_t stream = 0; stream < spec.streams.size(); ++stream) {
    const bool is_fetched = !spec.streams[stream].repeats && !plan.sends_directly(spec.streams[stream]);
    loaded_.emplace_back(is_fetched ? fetch(stream, first, pages_.get()) : Values{});
    liveness_.emplace_back(spec.streams[stream].sums_over_rows ? addresses_.liveness(first) : Values{});
    if (!is_fetched || !blank_lagging || spec.streams[stream].lag == 0) continue;
    // The loads above gave only the shape, and are left unused.
    Values zeros = loaded_[stream].get();
    for (Value& zero : zeros) zero = b_.constant(zero.type(), 0);
    loaded_[stream].set(zeros);
  }
}

void Staging::load(int stream, Value next, int lag, std::optional<int> half) {
  if (spec_.streams[stream].sums_over_rows) liveness_[stream].set(addresses_.liveness(next - lag));
  if (std::ranges::count(spec_.streams, std::optional(stream), &StreamSpec::repeats) > 0) return;
  Vars& registers = loaded_[spec_.streams[stream].repeats.value_or(stream)];
  Values fetched = fetch(stream, next - lag, (lag == 0 ? pages_ : pages_before_).get());
  // The other half's loads are left unused.
  for (int number = 0; half && number < std::ssize(fetched); ++number) {
    if (*half != 2 * number / std::ssize(fetched)) fetched[number] = registers.get()[number];
  }
  registers.set(fetched);
}

// A load fills consecutive bytes of a panel, so each lane reads the piece that the swizzle puts in its place.
int Staging::send(int index, Value tile_offset, Value next, int lag, std::optional<int> half) const {
  const CopyPlan& copy = plan_.copy;
  const SharedLayout& tile = plan_.blocks[index];
  const int row_bytes = spec_.streams[index].columns * element_bytes(spec_.type);
  const int lanes_per_row = tile.panel_bytes / plan_.direct_bytes, rows_at_once = copy.lanes / lanes_per_row;
  const std::vector<RowAddress> rows =
      addresses_.rows(index, row_bytes, next - lag, (lag == 0 ? pages_ : pages_before_).get());
  const Value lane = lane_index(b_), stride_bytes = source_.tensor(index).stride_bytes;
  const int all = copy.rows / rows_at_once * tile.row_bytes / tile.panel_bytes;
  int loads = 0;
  for (int first = 0; first < copy.rows; first += rows_at_once) {
    const RowAddress& span = rows[first / copy.span * copy.rows_per_span()];
    const Value row = first_row_ + first + lane / lanes_per_row;
    const Value in_panel = tile.offset(row, lane % lanes_per_row * plan_.direct_bytes) % tile.panel_bytes;
    for (int panel = 0; panel < tile.row_bytes; panel += tile.panel_bytes, ++loads) {
      if (half && *half != 2 * loads / all) continue;
      const Value place = tile_offset + (first_row_ + first) * tile.panel_bytes + panel * tile.rows;
      const bool is_whole = panel + tile.panel_bytes <= row_bytes;
      const Value byte = is_whole ? in_panel + panel : min(in_panel + panel, row_bytes - plan_.direct_bytes);
      if (copy.gathered) {
        load_to_shared(plan_.direct_bytes, place,
                       step(rows[first / rows_at_once].base, is_whole ? in_panel : byte, 1),
                       is_whole ? panel : 0);
      } else {
        load_bounded_to_shared(plan_.direct_bytes, place, span.base,
                               (lane / lanes_per_row + first % copy.span) * stride_bytes + byte,
                               span.live_bytes);
      }
    }
  }
  return loads;
}

Value Staging::lookup_offset(int index) const {
  const CopyPlan& copy = plan_.copy;
  return (first_row_ / copy.rows * copy.rows_per_lane() + index) * (copy.lanes * kIdBytes) +
         (plan_.tile_bytes(spec_.stages) - plan_.lookup_bytes);
}

void Staging::send_lookups(Value block) const {
  for (int index = 0; Value entry : addresses_.page_entries(block))
    load_to_shared(kIdBytes, lookup_offset(index++), entry);
}

// The compiler does not count direct loads, so its wait for an ordinary one would wait for all of them too.
// Where lanes look up their own rows, their ids therefore come by direct loads as well, a step earlier.
void Staging::look_up(Value block) {
  if (plan_.lookup_bytes == 0) return looked_up_.set(addresses_.look_up(block));
  Values pages = looked_up_.get();
  for (int index = 0; Value& page : pages)
    page = b_.load_shared(ir::kI32, lookup_offset(index++) + lane_index(b_) * kIdBytes);
  looked_up_.set(addresses_.in_pool(pages));
  send_lookups(block + 1);
}

void Staging::move_on() {
  pages_before_.set(pages_.get());
  pages_.set(plan_.lookup_bytes > 0 ? looked_up_.get() : addresses_.in_pool(looked_up_.get()));
}

// Row after row of chunks. An interleaved stream has instead, for each column, a piece of rows_together rows.
Values Staging::fetch(int index, Value block, const Values& pages) const {
  if (spec_.record != KvRecord::kPlain) return fetch_records(index, block, pages);
  const StreamSpec& stream = spec_.streams[index];
  const CopyPlan& copy = plan_.copy;
  const int element = element_bytes(stream.type);
  const ir::Type type =
      stream.interleaved ? bits_type(stream.type)[copy.rows_together] : chunk_type(stream.type);
  const std::vector<RowAddress> rows =
      addresses_.rows(index, stream.offset_bytes(stream.columns * element - 1) + 1, block, pages);
  Values loaded;
  for (size_t number = 0; number < rows.size(); number += stream.interleaved ? copy.rows_together : 1) {
    const RowAddress& row = rows[number];
    for (int first = 0; first < stream.padded_columns; first += copy.columns_at_once()) {
      for (int piece = 0; piece < (stream.interleaved ? kChunkElements : 1); ++piece) {
        const Value column = copy.column(lane_index(b_), first, stream.columns) + piece;
        const Value offset =
            row.offset_bytes + (source_.column_offset_bytes ? source_.column_offset_bytes(index, column)
                                                            : stream.offset_bytes(column * element));
        loaded.push_back(addresses_.bounded()
                             ? load_bounded(type, row.base, offset, row.live_bytes, spec_.evicts_first)
                             : b_.load(type, step(row.base, offset, 1)));
      }
    }
  }
  // AMD waits for a load by counting those after it. If the loads before a loop and those in it had
  // different orders, each wait in the loop would have to allow for the worse one.
  keep_order(b_);
  return loaded;
}

// Row after row of what load_record gives, each followed by its dialect if rows can be in another.
Values Staging::fetch_records(int stream, Value block, const Values& pages) const {
  const Values rows = addresses_.of_rows(source_.tensor(stream).address, block, pages);
  const Values scales = addresses_.of_rows(source_.record_scales, block, pages);
  const Values is_ocp = source_.is_ocp ? addresses_.of_rows(source_.is_ocp, block, pages) : Values{};
  Values loaded;
  for (size_t row = 0; row < rows.size(); ++row) {
    std::ranges::copy(
        load_record(layout_of(spec_.record), spec_.streams[stream].padded_columns, rows[row], scales[row]),
        std::back_inserter(loaded));
    if (source_.is_ocp) loaded.push_back(is_ocp[row]);
  }
  keep_order(b_);
  return loaded;
}

Values Staging::record_chunks(std::span<const Value> loaded) const {
  if (!source_.is_ocp) return widen_record(layout_of(spec_.record), loaded, std::nullopt);
  return widen_record(layout_of(spec_.record), loaded.first(loaded.size() - 1), loaded.back());
}

Registers Staging::chunks(int index) const {
  const StreamSpec& stream = spec_.streams[index];
  const Values loaded = loaded_[stream.repeats.value_or(index)].get();
  const size_t together = stream.interleaved ? plan_.copy.rows_together : 1;
  Registers all(plan_.copy.rows_per_lane());
  const size_t per_row = loaded.size() * together / all.size();
  for (size_t row = 0; row < all.size(); ++row) {
    const auto first = loaded.begin() + row / together * per_row;
    Values own(first, first + per_row);
    if (!stream.interleaved) {
      all[row] = spec_.record == KvRecord::kPlain ? own : record_chunks(own);
      continue;
    }
    for (Value& piece : own) piece = piece.element(row % together);
    for (size_t column = 0; column < own.size(); column += kChunkElements)
      all[row].push_back(
          concat(std::span(own).subspan(column, kChunkElements)).bits_as(chunk_type(stream.type)));
  }
  if (spec_.record != KvRecord::kPlain) return all;
  const Values live = liveness_[index].get();
  for (size_t row = 0; row < all.size(); ++row) {
    for (Value& chunk : all[row]) {
      if (!live.empty()) chunk = select(differ(live[row], 0), chunk, 0);
      if (stream.type != spec_.type) chunk = widen_fp8(chunk, spec_.type);
    }
  }
  return all;
}

void Staging::write(int stream, Value tile_offset) const {
  const CopyPlan& copy = plan_.copy;
  const SharedLayout& tile = plan_.blocks[stream];
  const Registers all = chunks(stream);
  if (plan_.transposes(spec_.streams[stream])) return write_transposed(tile, tile_offset, all);
  const int element = element_bytes(spec_.type);
  const Value lane = lane_index(b_);
  for (size_t row = 0; row < all.size(); ++row) {
    for (size_t chunk = 0; chunk < all[row].size(); ++chunk) {
      const int column = chunk * copy.columns_at_once();
      const Value own = copy.column(lane, 0, spec_.streams[stream].padded_columns - column);
      const Value first = tile_offset + tile.offset(first_row_ + copy.first_row(lane), own * element);
      b_.store_shared(tile.advance(first, copy.row_offset(row), column * element), all[row][chunk]);
    }
  }
}

// Each lane transposes its own chunks: for each column, one write takes up to a run of neighbouring rows.
void Staging::write_transposed(const SharedLayout& tile, Value tile_offset, const Registers& chunks) const {
  const CopyPlan& copy = plan_.copy;
  const int element = element_bytes(spec_.type);
  const ir::Type elements = bits_type(spec_.type)[kChunkElements];
  const int together = std::min(copy.rows_per_span(), plan_.layout.run);
  const Value lane = lane_index(b_);
  const Value lane_bytes = plan_.column_of(first_row_ + copy.first_row(lane)) * element;
  for (size_t row = 0; row < chunks.size(); row += together) {
    const int row_bytes = plan_.column_of(copy.row_offset(row)) * element;
    for (int column = 0; column < kChunkElements; ++column) {
      for (size_t chunk = 0; chunk < chunks[row].size(); ++chunk) {
        const int first_column = chunk * copy.columns_at_once();
        const Value own = copy.column(lane, 0, tile.rows - first_column);
        const Value first = tile_offset + tile.offset(own, lane_bytes);
        Values run(together);
        for (int index = 0; index < together; ++index)
          run[index] = chunks[row + index][chunk].bits_as(elements).element(column);
        b_.store_shared(tile.advance(first, first_column + column, row_bytes), concat(run));
      }
    }
  }
}

}  // namespace attune::inline kernel_parts
