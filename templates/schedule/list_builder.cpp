// The kernel that makes a work list, which core/work_list.h describes. It is one workgroup.
//
// A tile is split so that no piece outlasts the step. When it begins, the work that is left would keep the
// whole chip busy for some time; a piece may take that long. So the first tiles stay whole unless they are
// huge, and pieces get shorter toward the end, down to the launch's piece_keys.
//
// Costs are in blocks of keys. A thin tile's block takes nearly as long as a wide one's, since it waits for
// memory. A larger batch than the workgroup has threads is planned as several steps, one after another.
#include <bit>
#include <numeric>

#include "core/contract.h"
#include "core/launch_geometry.h"
#include "generator/wave.h"
#include "templates/attention/arguments.h"
#include "templates/attention/ranges.h"
#include "templates/schedule/list_reader.h"
#include "templates/templates.h"

namespace attune {
namespace {

constexpr int kWordBytes = 4, kQuadBytes = 4 * kWordBytes;
// Shared memory: for each thread a key to sort by, a Source and its Totals; and for each wave its sums.
constexpr int kKeysOffset = 0, kSourcesOffset = kKeysOffset + kListThreads * kWordBytes;
constexpr int kTotalsOffset = kSourcesOffset + kListThreads * kQuadBytes;
constexpr int kSumsOffset = kTotalsOffset + kListThreads * kQuadBytes, kSumsBytes = 2 * kQuadBytes;

// What a tile's beginning and end cost.
constexpr int kTileOverhead = 3;
// A tile that is this much of a piece too long stays as it is.
constexpr double kTolerance = 0.1;
// No piece need be shorter than this share of its tile, or of the whole step.
constexpr double kFinestShare = 1.0 / 8;
// Of the thin work.
constexpr double kLeastAtEnd = 0.1, kMostAtEnd = 0.5;

// A sequence, as far as its cost goes. A key mask is left out of account.
struct Source {
  Value index, rows, first_place, keys;
};

struct TileRows {
  Value first, count;
  Range<Value> keys;  // That any of them sees.
};

// How a tile is to be cut.
struct Cut {
  Value most_cost, least_keys;  // Of a piece. If the two conflict, the second holds.
  Value mixed_share;            // Of a thin tile: how much of it runs beside wide ones.
};

// What tiles add to the list.
struct Counts {
  Value thin_pieces, wide_pieces, partials, folds;
  Value mixed_pieces;  // The thin ones that run beside wide ones.
};

// A step's costs by kind. The wide pieces run beside the first of the thin, and the others fill the end.
struct StepCost {
  Value thin, wide, thin_at_end;

  // Of both kinds, when one has `own` left.
  Value left(Value is_thin, Value own) const {
    const Value at_end = thin_at_end, mixed = thin - at_end;
    return own + select(is_thin, wide * max(own - at_end, 0) * reciprocal(max(mixed, 1)),
                        at_end + mixed * own * reciprocal(wide));
  }
};

struct Sums {
  Values before, all;  // Over the threads below this one, and over all.
};

class ListBuilder {
 public:
  ListBuilder(Builder& b, const Variant& variant)
      : b_(b),
        problem_(variant.problem),
        rows_per_tile_(variant.schedule.rows_per_workgroup()),
        keys_per_block_(variant.schedule.keys_per_block),
        cuts_(variant.schedule.list_cuts),
        mixes_(variant.schedule.list_mixes),
        thread_(thread_index(b)),
        tiles_(b.i32(0)),
        placed_(Values(sizeof(Counts) / sizeof(Value), b.i32(0))) {}

  void build() {
    const Value batch = argument(b_, &KernelArgs::batch);
    b_.loop(0, batch, kListThreads,
            [&](Value first) { add_sequences(first, min(batch - first, kListThreads)); });
    b_.when(equal(thread_, 0), [&] { store_header(); });
  }

 private:
  Value is_thin(const Source& source) const { return source.rows <= kThinRows; }
  Value tiles_of(const Source& source) const { return ceil_div(source.rows, rows_per_tile_); }

  Value blocks_of(const TileRows& tile) const {
    return max(ceil_div(tile.keys.end, keys_per_block_) - tile.keys.begin / keys_per_block_, 0);
  }

  Value cost_of(const TileRows& tile) const { return (blocks_of(tile) + kTileOverhead).to(ir::kF32); }

  // A sequence's tiles have nearly one size, so that they cost the same and keep pace through its keys.
  Range<Value> rows_of(const Source& source, Value index) const {
    const int unit = std::gcd(rows_per_tile_, kThinRows);
    const Range<Value> units =
        unit == rows_per_tile_
            ? Range<Value>{index, index + 1}
            : share_of<Value>({b_.i32(0), ceil_div(source.rows, unit)}, index, max(tiles_of(source), 1));
    return {units.begin * unit, min(units.end * unit, source.rows)};
  }

  TileRows tile_of(const Source& source, Value index) const {
    const Range<Value> rows = rows_of(source, max(index, 0));
    const Value first = rows.begin, count = rows.end - first;
    const auto visible = [&](Value row) {
      return visible_keys(problem_, source.first_place + divide(row, &KernelArgs::by_group_size),
                          source.keys);
    };
    return {first, count, {visible(first).begin, max(visible(first + max(count - 1, 0)).end, 0)}};
  }

  // Of the tiles from the first up to `last`, as if their costs lay on a straight line.
  Value cost_up_to(const Source& source, Value last) const {
    return (cost_of(tile_of(source, b_.i32(0))) + cost_of(tile_of(source, last))) * (last + 1).to(ir::kF32) *
           0.5;
  }

  // Of up to eight values. Only the first `threads` have any but zeros.
  Sums sum_threads(const Values& own, Value threads) const {
    Values before, of_wave;
    for (Value value : own) {
      const auto [lower_lanes, all_lanes] = sum_lanes(value);
      before.push_back(lower_lanes);
      of_wave.push_back(all_lanes.bits_as(ir::kI32));
    }
    const Value wave = wave_index(b_);
    barrier(b_);
    of_wave.resize(std::bit_ceil(own.size()), b_.i32(0));
    b_.when(equal(lane_index(b_), 0),
            [&] { b_.store_shared(kSumsOffset + wave * kSumsBytes, concat(of_wave)); });
    barrier(b_);
    Values zeros;
    for (Value value : own) zeros.push_back(b_.constant(value.type(), 0));
    Vars lower(before), all(zeros);
    b_.loop(0, ceil_div(threads, wave_size(b_.arch())), 1, [&](Value other) {
      const Value words = b_.load_shared(ir::kI32[of_wave.size()], kSumsOffset + other * kSumsBytes);
      Values new_lower = lower.get(), new_all = all.get();
      for (size_t index = 0; index < own.size(); ++index) {
        const Value sum = words.element(index).bits_as(own[index].type());
        new_lower[index] = new_lower[index] + select(other < wave, sum, 0);
        new_all[index] = new_all[index] + sum;
      }
      lower.set(new_lower);
      all.set(new_all);
    });
    return {lower.get(), all.get()};
  }

  Source source_at(Value rank) const {
    return with_members<Source>(b_.load_shared(ir::kI32[4], kSourcesOffset + rank * kQuadBytes).elements());
  }

  // Thin sequences come first, and each kind from the one whose last tile is the longest.
  void sort_sequences(Value first, Value count) const {
    constexpr int kThinBit = 30, kMostBlocks = (1 << kThinBit) / kListThreads - 1;
    constexpr int kKeysAtOnce = 16;
    const SequenceBounds bounds = SequenceBounds::read(problem_, first + min(thread_, count - 1));
    const Value rows = select(thread_ < count, bounds.queries() * argument(b_, &KernelArgs::group_size), 0);
    const Source own{bounds.index, rows, bounds.first_place(problem_), bounds.columns()};
    const Value longest = min(blocks_of(tile_of(own, tiles_of(own) - 1)) + 1, kMostBlocks);
    const Value key = select(rows > 0, (is_thin(own).to(ir::kI32) << kThinBit) + longest * kListThreads, 0) +
                      (kListThreads - 1 - thread_);
    barrier(b_);
    b_.store_shared(kKeysOffset + thread_ * kWordBytes, key);
    barrier(b_);
    Var rank(select(thread_ < count, 0, thread_));
    b_.loop(0, select(thread_ < count, count, 0), kKeysAtOnce, [&](Value others) {
      for (int quad = 0; quad < kKeysAtOnce / 4; ++quad) {
        const Value keys = b_.load_shared(ir::kI32[4], kKeysOffset + others * kWordBytes + quad * kQuadBytes);
        for (Value other : keys.elements()) rank.set(rank.get() + (other > key).to(ir::kI32));
      }
    });
    b_.store_shared(kSourcesOffset + rank.get() * kQuadBytes, concat(members_of(own)));
    barrier(b_);
  }

  // `own_left` is the cost of the tile and the later ones of its kind, and `tiles_left` counts to the last.
  Cut cut_of(const Source& source, const TileRows& tile, const StepCost& step, Value own_left,
             Value tiles_left) const {
    const Value cost = cost_of(tile), thin = is_thin(source), left = step.left(thin, own_left);
    // Where later tiles are shorter, workgroups end at different times, and those still busy add to that.
    const Value ahead = select(thin, left, max(left, min(left * 2, cost * tiles_left.to(ir::kF32))));
    const Value share = argument(b_, &ListArg::share_of_chip), whole = (step.thin + step.wide) * share;
    // A step that is too short to fill the chip with the launch's pieces gets shorter ones.
    const Value keys =
        argument(b_, &ListArg::piece_keys).to(ir::kF32) * select(thin, b_.f32(1.0 / kThinPieceRatio), 1);
    const Value least_keys = max(min(keys, whole * (keys_per_block_ / 2)), keys * (1.0 / kShortStepRatio));
    return {.most_cost = max(min(ahead * share, whole) * (1.0 / cuts_), min(cost, whole) * kFinestShare),
            .least_keys = max(least_keys, keys_per_block_),
            .mixed_share = select(thin, min(max((own_left - step.thin_at_end) * reciprocal(cost), 0), 1), 0)};
  }

  void add_sequences(Value first, Value count) {
    sort_sequences(first, count);
    const Source own = source_at(thread_);
    // Offsets that overlap can give more tiles than the tokens would.
    const Value room =
        argument(b_, &ListArg::piece_room) - argument(b_, &ListArg::spare_pieces) - tiles_.get();
    const Value cost = cost_up_to(own, tiles_of(own) - 1), thin = is_thin(own);
    const Sums sums = sum_threads({min(tiles_of(own), room), select(thin, cost, 0), select(thin, 0, cost),
                                   select(thin, 0, tiles_of(own)).to(ir::kF32)},
                                  count);
    // The thin work at the end should last as long as a wide tile does.
    const Value wide_round =
        sums.all[2] * reciprocal(max(sums.all[3], 1) * argument(b_, &ListArg::share_of_chip));
    const StepCost step{
        sums.all[1], sums.all[2],
        mixes_ ? min(max(wide_round, sums.all[1] * kLeastAtEnd), sums.all[1] * kMostAtEnd) : sums.all[1]};
    const Value cost_after =
        max(select(thin, step.thin - sums.before[1], step.wide - sums.before[2]) - cost, 0);
    b_.store_shared(
        kTotalsOffset + thread_ * kQuadBytes,
        concat({select(thread_ < count, sums.before[0], INT32_MAX), cost_after.bits_as(ir::kI32)}));
    barrier(b_);

    const Value tiles = min(sums.all[0], room);
    b_.loop(0, tiles, kListThreads, [&](Value first_tile) {
      const Value number = min(first_tile + thread_, tiles - 1);
      Value rank = b_.i32(0);
      for (int leap = kListThreads / 2; leap > 0; leap /= 2) {
        const Value begins = b_.load_shared(ir::kI32, kTotalsOffset + (rank + leap) * kQuadBytes);
        rank = select(begins <= number, rank + leap, rank);
      }
      const Source source = source_at(rank);
      const Value totals = b_.load_shared(ir::kI32[2], kTotalsOffset + rank * kQuadBytes);
      const Value index = tiles_of(source) - 1 - (number - totals.element(0));
      const TileRows tile = tile_of(source, index);
      const Value own_left = totals.element(1).bits_as(ir::kF32) + cost_up_to(source, index);
      add_tiles(source, tile, cut_of(source, tile, step, own_left, tiles - number),
                min(tiles - first_tile, kListThreads));
    });
  }

  // `stretch` lengthens even the shortest pieces.
  Allotment split(const Source& source, const TileRows& tile, const Cut& cut, Value stretch) const {
    const Value most = (blocks_of(tile) * keys_per_block_ + 1).to(ir::kF32) * reciprocal(cut.least_keys);
    const Value wanted = min(cost_of(tile) * reciprocal(cut.most_cost) + (1 - kTolerance), most);
    Value splits = max(min(wanted * reciprocal(stretch), kMaxSplits), 1).to(ir::kI32);
    if (!problem_.invariant()) return {splits, b_.i32(0), splits, b_.i32(0)};

    // A wide tile's partial results are large, so it leaves one for each group if it has enough of those.
    const auto spanned = [&](Value groups) {
      return partial_of(max(tile.keys.end - 1, 0), groups) - partial_of(tile.keys.begin, groups) + 1;
    };
    const Value groups = ((is_thin(source) ^ 1) & (spanned(b_.i32(1)) >= splits)).to(ir::kI32);
    splits = max(min(splits, spanned(groups)), 1);
    return {splits, b_.i32(0), partial_of(max(source.keys - 1, 0), groups) + 1, groups};
  }

  // Each is held to just over its room, so that no sum overflows.
  Counts counts_of(const Source& source, const TileRows& tile, const Cut& cut, const Allotment& allotment,
                   Value exists) const {
    const Value pieces = select(exists, allotment.splits, 0), is_split = pieces > 1;
    const Value partials =
        min(tile.count * allotment.partials_per_row, argument(b_, &ListArg::partial_room) + 1);
    const Value threads = tile.count * (problem_.head_dim_v / kCombineChannels)
                          << combine_slices_log2(problem_, allotment);
    return {select(is_thin(source), pieces, 0), select(is_thin(source), 0, pieces),
            select(is_split, partials, 0), select(is_split, ceil_div(threads, kCombineThreads), 0),
            (pieces.to(ir::kF32) * cut.mixed_share).to(ir::kI32)};
  }

  // The first `count` threads have a tile each. If their pieces do not fit, they try again with longer ones.
  void add_tiles(const Source& source, const TileRows& tile, const Cut& cut, Value count) {
    tiles_.set(tiles_.get() + count);
    Var stretch(b_.f32(1));
    b_.repeat([&] {
      const Allotment allotment = split(source, tile, cut, stretch.get());
      const Counts own = counts_of(source, tile, cut, allotment, thread_ < count);
      Sums sums = sum_threads(members_of(own), count);
      for (size_t index = 0; Value placed : placed_.get()) {
        sums.before[index] = sums.before[index] + placed;
        sums.all[index] = sums.all[index] + placed;
        ++index;
      }
      const auto all = with_members<Counts>(sums.all);
      const Value fits =
          (all.thin_pieces + all.wide_pieces <= tiles_.get() + argument(b_, &ListArg::spare_pieces)) &
          (all.partials <= argument(b_, &ListArg::partial_room)) &
          (all.folds <= argument(b_, &ListArg::fold_room));
      b_.when(fits, [&] {
        store_tile(source, tile, allotment, with_members<Counts>(sums.before), own);
        placed_.set(sums.all);
      });
      stretch.set(stretch.get() * 1.25);
      return fits ^ 1;
    });
  }

  void store_tile(const Source& source, const TileRows& tile, const Allotment& allotment,
                  const Counts& before, const Counts& own) const {
    const auto store = [&](Value record, Value split) {
      const ListPiece<Value> piece{source.index,
                                   tile.first,
                                   tile.count,
                                   split,
                                   allotment.splits,
                                   before.partials,
                                   allotment.partials_per_row,
                                   allotment.owns_groups};
      b_.store(list_record(record), concat(members_of(piece)));
    };
    const Value room = argument(b_, &ListArg::piece_room);
    b_.loop(0, own.thin_pieces + own.wide_pieces, 1, [&](Value split) {
      store(select(is_thin(source), before.thin_pieces + split, room - 1 - before.wide_pieces - split),
            split);
    });
    b_.loop(0, own.folds, 1, [&](Value share) { store(room + before.folds + share, share); });
  }

  void store_header() const {
    const auto all = with_members<Counts>(placed_.get());
    const Value shift = argument(b_, &ListArg::granule_log2);
    const Value round = reciprocal(argument(b_, &ListArg::share_of_chip));
    const Value thin = all.mixed_pieces >> shift, mixed = thin + (all.wide_pieces >> shift);
    const Value share =
        ceil_div(thin.to(ir::kI64) << kThinShareBits, max(mixed, 1).to(ir::kI64)).to(ir::kI32);
    // The last round keeps its order, so that the step ends on its shortest pieces.
    const Value in_last_round = max(round.to(ir::kI32) - (all.thin_pieces - all.mixed_pieces), 0);
    const ListHeader<Value> header{.pieces = all.thin_pieces + all.wide_pieces,
                                   .wide_pieces = all.wide_pieces,
                                   .folds = all.folds,
                                   .mixed_granules = mixed,
                                   .thin_share = share,
                                   .drawn = b_.i32(0),
                                   .bunched_pieces = max(all.wide_pieces - in_last_round, 0),
                                   .unused = b_.i32(0)};
    b_.store(argument(b_, &ListArg::address), concat(members_of(header)));
  }

  Builder& b_;
  Problem problem_;
  int rows_per_tile_, keys_per_block_, cuts_;
  bool mixes_;
  Value thread_;
  Var tiles_;    // So far.
  Vars placed_;  // Their Counts.
};

}  // namespace

int list_shared_bytes() { return kSumsOffset + kListThreads / 32 * kSumsBytes; }

void build_list(Builder& b, const Variant& variant) {
  const ir::Entry entry{.name = kListEntry,
                        .threads = kListThreads,
                        .argument_bytes = sizeof(KernelArgs),
                        .shared_bytes = list_shared_bytes()};
  b.kernel(entry, [&] {
    prefetch_arguments(b);
    await_previous_kernel(b);
    let_next_kernel_start(b);
    ListBuilder(b, variant).build();
  });
}

}  // namespace attune
