#include "templates/attention/totals.h"

#include <cmath>

#include "generator/wave.h"
#include "templates/tile/plan.h"

namespace attune::inline kernel_parts {
namespace {

// In memory a row is its reference and sum, in a chunk of their own, and then its output.
constexpr int kChunkFloats = kChunkBytes / sizeof(float);
constexpr int kStats = -kChunkFloats;
constexpr int kNoLane = 1 << 8;  // A bit that no lane's index has.
// A total in memory is folded this many elements at a time, since the sweep has few registers to spare.
constexpr int kElementsAtOnce = 16;

MatrixLayout layout_of(const Variant& variant) {
  return sum_layout(variant.arch, variant.schedule.matrix_rows);
}
int lane_rows_of(const Variant& variant) {
  return variant.schedule.rows_per_wave / layout_of(variant).rows_at_once;
}
int elements_of(const Variant& variant) {
  return variant.channels_per_wave() / layout_of(variant).lanes_per_row;
}

}  // namespace

RowState some_of(const RowState& state, Range<int> elements) {
  return {state.reference,
          state.sum,
          {state.output.begin() + elements.begin, state.output.begin() + elements.end}};
}

int total_bytes(const Variant& variant) {
  return lane_rows_of(variant) * (elements_of(variant) - kStats) * sizeof(float);
}

int private_bytes(const Variant& variant, const TotalPlace& place) {
  if (!variant.problem.invariant() || place.in_registers) return 0;
  const int placed =
      place.shared_chunks + place.register_chunks + lane_rows_of(variant) * place.output_chunks;
  return total_bytes(variant) - placed * kChunkBytes;
}

int private_bytes(const Variant& variant, const TotalPlaces& places) {
  return private_bytes(variant, places.group) + private_bytes(variant, places.finished);
}

int most_output_chunks(const Variant& variant) {
  const int padding = variant.padded_head_dim_v() - variant.problem.head_dim_v;
  return std::max(variant.channels_per_wave() - padding, 0) / kChunkElements /
         layout_of(variant).lanes_per_row;
}

Total::Total(const Variant& variant, TotalPlace place, const WorkItem& work, const WavePart& part)
    : b_(part.wave.builder()),
      place_(place),
      lane_rows_(lane_rows_of(variant)),
      elements_(elements_of(variant)),
      threads_(variant.schedule.waves * wave_size(variant.arch)),
      work_(work),
      part_(part),
      filled_(b_.constant(ir::kBool, 0)) {
  for (int chunk = 0; chunk < place.register_chunks; ++chunk)
    register_chunks_.emplace_back(Values(kChunkFloats, b_.f32(0)));
  if (!place.in_registers) return;
  for (int lane_row = 0; lane_row < lane_rows_; ++lane_row) {
    rows_.emplace_back(flatten({b_.f32(kEmptyReference), b_.f32(0), Values(elements_, b_.f32(0))}));
  }
}

void Total::clear() {
  filled_.set(b_.constant(ir::kBool, 0));
  for (Vars& row : rows_) {
    RowState state = unflatten(row.get());
    state.reference = b_.f32(-INFINITY);  // The next rescaling clears the rest.
    row.set(flatten(state));
  }
}

void Total::add(const Source& later) {
  if (!rows_.empty()) {
    for (int lane_row = 0; lane_row < lane_rows_; ++lane_row) {
      const RowState state = later(lane_row, {0, elements_});
      const auto now = [&] { return read(lane_row, {0, elements_}); };
      const OrderedFold step(now(), state);
      b_.when(any_lane(step.rescales()), [&] { rows_[lane_row].set(flatten(step.rescaled(now()))); });
      rows_[lane_row].set(flatten(step.added(now(), state)));
    }
  } else {
    const int at_once = kElementsAtOnce * (elements_ > 64 ? 2 : 1);
    std::vector<std::pair<int, Range<int>>> pieces;
    for (int lane_row = 0; lane_row < lane_rows_; ++lane_row) {
      for (int first = 0; first < elements_; first += at_once)
        pieces.emplace_back(lane_row, Range<int>{first, std::min(first + at_once, elements_)});
    }
    const auto put = [&](int lane_row, Range<int> some, const RowState& state) {
      write(lane_row, some.begin, state, /*with_stats=*/some.end == elements_);
    };
    const auto copy = [&] {
      for (const auto& [lane_row, some] : pieces) put(lane_row, some, later(lane_row, some));
    };
    const ir::Body fold_in_turn = [&] {
      for (const auto& [lane_row, some] : pieces) {
        const RowState state = later(lane_row, some);
        put(lane_row, some, fold_onto(read(lane_row, some), state));
      }
    };
    // Each piece is read while the one before it is folded. CDNA has no registers for that.
    const ir::Body fold_reading_ahead = [&] {
      RowState next = read(0, pieces[0].second), first_of_row;
      for (size_t index = 0; index < pieces.size(); ++index) {
        const auto [lane_row, some] = pieces[index];
        if (some.begin == 0) first_of_row = next;
        const RowState earlier{first_of_row.reference, first_of_row.sum, next.output};
        if (index + 1 < pieces.size()) next = read(pieces[index + 1].first, pieces[index + 1].second);
        put(lane_row, some, fold_onto(earlier, later(lane_row, some)));
      }
    };
    b_.when(filled(), by_family(b_.arch(), /*cdna=*/fold_in_turn, /*hopper=*/fold_reading_ahead), copy);
  }
  filled_.set(b_.constant(ir::kBool, 1));
}

Total::Chunk Total::chunk_of(int lane_row, int element) const {
  const int in_row = (element - kStats) / kChunkFloats;
  const int outside_output = (elements_ - kStats) / kChunkFloats - place_.output_chunks;
  if (in_row >= outside_output) return {Home::kOutput, in_row - outside_output};
  const int index = lane_row * outside_output + in_row - place_.shared_chunks;
  if (index < 0) return {Home::kShared, index + place_.shared_chunks};
  if (index < place_.register_chunks) return {Home::kRegisters, index};
  return {Home::kPrivate, index - place_.register_chunks};
}

// In shared memory, neighbouring threads' chunks are neighbours. The lane is pinned so that the compiler does
// not keep addresses in registers throughout the sweep. A private offset adds a 0 that is made from it, since
// with constant offsets the compiler would move the total back into registers.
Value Total::offset(Value pinned_lane, Chunk chunk) const {
  if (chunk.home == Home::kPrivate)
    return (pinned_lane & kNoLane) + (place_.private_offset_bytes + chunk.index * kChunkBytes);
  const Value thread = part_.wave * wave_size(b_.arch()) + pinned_lane;
  return thread * kChunkBytes + (place_.shared_offset_bytes + chunk.index * kChunkBytes * threads_);
}

// Of the lane's first chunk. The lanes of a row take turns, within the channels that their wave will write.
Value Total::output_address(Value pinned_lane, const Row& row) const {
  const Value channel = part_.first_channel + part_.layout.lane_in_row(pinned_lane) * kChunkElements;
  return step(work_.sequence.row(&KernelArgs::o, row.position, row.head), channel,
              kChunkBytes / kChunkElements);
}

RowState Total::read(int lane_row, Range<int> elements) const {
  if (!rows_.empty()) return some_of(unflatten(rows_[lane_row].get()), elements);
  const Value lane = pin(lane_index(b_));
  std::optional<Value> output;
  const auto load = [&](Chunk chunk, int count) -> Values {
    switch (chunk.home) {
      case Home::kShared: return b_.load_shared(ir::kF32[count], offset(lane, chunk)).elements();
      case Home::kPrivate: return b_.load_private(ir::kF32[count], offset(lane, chunk)).elements();
      case Home::kRegisters: return register_chunks_[chunk.index].get();
      case Home::kOutput: break;
    }
    // A row that does not exist reads the last one's, and nothing comes of it.
    if (!output) output = output_address(lane, part_.row(work_, lane, lane_row));
    return b_.load(ir::kF32[count], *output + chunk.index * part_.layout.lanes_per_row * kChunkBytes)
        .elements();
  };
  Values row = load(chunk_of(lane_row, kStats), 2);
  row.erase(row.begin() + 2, row.end());
  for (int element = elements.begin; element < elements.end; element += kChunkFloats) {
    for (Value value : load(chunk_of(lane_row, element), kChunkFloats)) row.push_back(value);
  }
  return unflatten(row);
}

std::vector<RowState> Total::read_all() const {
  std::vector<RowState> states(lane_rows_);
  for (int lane_row = 0; lane_row < lane_rows_; ++lane_row) states[lane_row] = read(lane_row, {0, elements_});
  return states;
}

void Total::write(int lane_row, int first_element, const RowState& state, bool with_stats) {
  const Value lane = pin(lane_index(b_));
  std::vector<std::pair<int, Value>> for_output;
  const auto store = [&](int element, Value values) {
    switch (const Chunk chunk = chunk_of(lane_row, element); chunk.home) {
      case Home::kShared: b_.store_shared(offset(lane, chunk), values); break;
      case Home::kPrivate: b_.store_private(offset(lane, chunk), values); break;
      case Home::kOutput: for_output.emplace_back(chunk.index, values); break;
      case Home::kRegisters:
        Values all = values.elements();
        all.resize(kChunkFloats, b_.f32(0));
        register_chunks_[chunk.index].set(all);
    }
  };
  for (size_t index = 0; index < state.output.size(); index += kChunkFloats) {
    store(first_element + index, concat(std::span(state.output).subspan(index, kChunkFloats)));
  }
  if (with_stats) store(kStats, concat({state.reference, state.sum}));
  if (for_output.empty()) return;
  const Row row = part_.row(work_, lane, lane_row);
  b_.when(row.exists, [&] {
    const Value output = output_address(lane, row);
    for (const auto& [index, values] : for_output)
      b_.store(output + index * part_.layout.lanes_per_row * kChunkBytes, values);
  });
}

}  // namespace attune::inline kernel_parts
