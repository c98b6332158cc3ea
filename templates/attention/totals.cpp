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

Total::Total(const Variant& variant, TotalPlace place, Value wave)
    : b_(wave.builder()),
      place_(place),
      lane_rows_(lane_rows_of(variant)),
      elements_(elements_of(variant)),
      threads_(variant.schedule.waves * wave_size(variant.arch)),
      wave_(wave),
      filled_(b_.constant(ir::kBool, 0)) {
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
    const auto write_all = [&](bool folds) {
      for (int lane_row = 0; lane_row < lane_rows_; ++lane_row) {
        const int at_once = kElementsAtOnce * (elements_ > 64 ? 2 : 1);
        for (int first = 0; first < elements_; first += at_once) {
          const Range<int> some = {first, std::min(first + at_once, elements_)};
          const RowState state = later(lane_row, some);
          write(lane_row, first, folds ? fold_onto(read(lane_row, some), state) : state,
                some.end == elements_);
        }
      }
    };
    b_.when(filled(), [&] { write_all(true); }, [&] { write_all(false); });
  }
  filled_.set(b_.constant(ir::kBool, 1));
}

// In shared memory, neighbouring threads' chunks are neighbours. The lane is pinned so that the compiler does
// not keep addresses in registers throughout the sweep. A private offset adds a 0 that is made from it, since
// with constant offsets the compiler would move the total back into registers.
Total::Address Total::address(Value pinned_lane, int lane_row, int element) const {
  const int chunk = (lane_row * (elements_ - kStats) + element - kStats) / kChunkFloats;
  if (chunk >= place_.shared_chunks) {
    return {false, (pinned_lane & kNoLane) +
                       (place_.private_offset_bytes + (chunk - place_.shared_chunks) * kChunkBytes)};
  }
  const Value thread = wave_ * wave_size(b_.arch()) + pinned_lane;
  return {true, thread * kChunkBytes + (place_.shared_offset_bytes + chunk * kChunkBytes * threads_)};
}

RowState Total::read(int lane_row, Range<int> elements) const {
  if (!rows_.empty()) return some_of(unflatten(rows_[lane_row].get()), elements);
  const Value lane = pin(lane_index(b_));
  Values row;
  const auto load = [&](int element, int count) {
    const auto [is_shared, at] = address(lane, lane_row, element);
    const Value loaded =
        is_shared ? b_.load_shared(ir::kF32[count], at) : b_.load_private(ir::kF32[count], at);
    for (Value value : loaded.elements()) row.push_back(value);
  };
  load(kStats, 2);
  for (int element = elements.begin; element < elements.end; element += kChunkFloats)
    load(element, kChunkFloats);
  return unflatten(row);
}

std::vector<RowState> Total::read_all() const {
  std::vector<RowState> states(lane_rows_);
  for (int lane_row = 0; lane_row < lane_rows_; ++lane_row) states[lane_row] = read(lane_row, {0, elements_});
  return states;
}

void Total::write(int lane_row, int first_element, const RowState& state, bool with_stats) const {
  const Value lane = pin(lane_index(b_));
  const auto store = [&](int element, Value values) {
    const auto [is_shared, at] = address(lane, lane_row, element);
    is_shared ? b_.store_shared(at, values) : b_.store_private(at, values);
  };
  for (size_t index = 0; index < state.output.size(); index += kChunkFloats) {
    store(first_element + index, concat(std::span(state.output).subspan(index, kChunkFloats)));
  }
  if (with_stats) store(kStats, concat({state.reference, state.sum}));
}

}  // namespace attune::inline kernel_parts
