#include "templates/backward/items.h"

#include "core/contract.h"
#include "generator/wave.h"

namespace attune::inline kernel_parts {
namespace {

struct Place {
  Value sequence;
  Value head;       // The chain's number within its sequence.
  Value first_row;  // Of the tile, in its sequence. It may be past the end.
};

// A token axis, which is packed if the call has `offsets`, cut into tiles.
struct TiledAxis {
  Value offsets, tokens, rows_per_token;
  int tile_rows;

  Value first_tile(Value sequence) const {
    const Value token = unsigned_min(load_index(offsets, sequence), tokens);
    return (token.to(ir::kI64) * rows_per_token.to(ir::kI64) / tile_rows).to(ir::kI32) + sequence;
  }

  // The last sequence that begins at or before the tile.
  Value search(Value tile) const {
    Builder& b = tile.builder();
    Var low(b.i32(0)), count(argument(b, &KernelArgs::batch));
    b.repeat([&] {
      const Value half = count.get() / 2, middle = low.get() + half;
      low.set(select(first_tile(middle) <= tile, middle, low.get()));
      count.set(count.get() - half);
      return count.get() > 1;
    });
    return low.get();
  }

  Place place_of(const Slot& slot, Value chains_per_sequence) const {
    Builder& b = slot.tile.builder();
    const Value chain = argument(b, &ItemsArg::first_chain) + slot.chain;
    Var sequence(chain / chains_per_sequence), tile(slot.tile);
    b.when(differ(offsets, 0), [&] {
      sequence.set(search(slot.tile));
      tile.set(slot.tile - first_tile(sequence.get()));
    });
    return {sequence.get(), chain % chains_per_sequence,
            unsigned_min(tile.get(), kMaxSeqlen / tile_rows + 1) * tile_rows};
  }
};

Chain chain_at(const Variant& variant, Value sequence, Value number, Value splits) {
  return {Sequence(variant, sequence), number / splits,
          number * argument(number.builder(), &BackwardArgs::chain_heads)};
}

// What is added to a query's position before it is cut into bands.
Value band_shift(const Problem& problem, const Sequence& sequence) {
  return problem.key_mask ? negate(sequence.first_query) & (band_queries(problem) - 1)
                          : sequence.index.builder().i32(0);
}

// Those that hold a query that may see any of the keys. The range is 0 to 0 if there is none.
Range<Value> bands_that_see(const Problem& problem, const Sequence& sequence, const Range<Value>& keys) {
  const Value first = sequence.first_place, heads = argument(first.builder(), &BackwardArgs::chain_heads);
  const Range<Value> places = places_that_see(problem, keys, {first, first + sequence.seqlen_q});
  const Value any = places.begin < places.end, shift = band_shift(problem, sequence) - first;
  const int band = band_queries(problem);
  return {select(any, (places.begin + shift) / band * heads, 0),
          select(any, ceil_div(places.end + shift, band) * heads, 0)};
}

}  // namespace

Slot::Slot(Builder& b, Order order) {
  const Value index = workgroup_index(b, ir::Axis::kX), tiles = argument(b, &ItemsArg::tiles);
  const Value most = argument(b, &ItemsArg::section_chains), first = index / (most * tiles) * most;
  const Value chains = min(most, argument(b, &ItemsArg::chains) - first), within = index - first * tiles;
  chain = first + within % chains;
  tile = order == Order::kUp ? within / chains : tiles - 1 - within / chains;
}

Chain chain_of(const Variant& variant, const Slot& slot) {
  Builder& b = slot.chain.builder();
  const Value splits = argument(b, &KernelArgs::splits), each = argument(b, &KernelArgs::heads_kv) * splits;
  const Value chain = argument(b, &ItemsArg::first_chain) + slot.chain;
  return chain_at(variant, chain / each, chain % each, splits);
}

Band::Band(const Problem& problem, const Chain& chain, Value number) {
  const Value queries = divide(number, &BackwardArgs::by_chain_heads);
  first_query = queries * band_queries(problem) - band_shift(problem, chain.sequence);
  head = chain.first_head + number - queries * argument(number.builder(), &BackwardArgs::chain_heads);
}

WorkItem row_item(Builder& b, const Variant& variant) {
  const Value group_size = argument(b, &KernelArgs::group_size);
  const int tile_rows = variant.schedule.rows_per_workgroup();
  const TiledAxis axis{argument(b, &KernelArgs::cu_seqlens_q), argument(b, &BackwardArgs::tokens_q),
                       group_size, tile_rows};
  const Place place = axis.place_of(Slot(b, Slot::Order::kDown), argument(b, &KernelArgs::heads_kv));
  const Sequence sequence(variant, place.sequence);
  const Value rows = min(sequence.seqlen_q * group_size - place.first_row, tile_rows);
  return {variant.schedule, {variant.problem, sequence, place.head, place.first_row, rows}, b.i32(0)};
}

struct KeyItem::Located {
  Located(Builder& b, const Variant& variant)
      : slot(b, Slot::Order::kUp),
        splits(select(argument(b, &BackwardArgs::folded_splits) > 0, 1, argument(b, &KernelArgs::splits))),
        place(TiledAxis{argument(b, &KernelArgs::cu_seqlens_k), argument(b, &KernelArgs::kv_room), b.i32(1),
                        variant.schedule.keys_per_workgroup()}
                  .place_of(slot, argument(b, &KernelArgs::heads_kv) * splits)) {}

  Slot slot;
  Value splits;  // In this launch's numbering of the chains.
  Place place;
};

KeyItem::KeyItem(Builder& b, const Variant& variant, bool spills)
    : KeyItem(variant, spills, Located(b, variant)) {}

KeyItem::KeyItem(const Variant& variant, bool spills, const Located& located)
    : Chain(chain_at(variant, located.place.sequence, located.place.head, located.splits)),
      slot(located.slot),
      first_key(located.place.first_row) {
  Builder& b = first_key.builder();
  const Problem& problem = variant.problem;
  const Value end_key = min(first_key + variant.schedule.keys_per_workgroup(), sequence.seqlen_kv);
  const Value folded = argument(b, &BackwardArgs::folded_splits);
  Range<Value> all = bands_that_see(problem, sequence, {first_key, end_key});
  exists = first_key < end_key;
  is_complete = equal(located.splits, 1);
  if (!spills) {
    bands = {all.begin, select(folded > 0, all.begin, all.end)};
    partials = folded;
    return;
  }
  // The spilled dq reads a whole tile of bands if any of them sees a key.
  all.begin = all.begin & -(spilled_tile_rows(problem) / band_queries(problem));
  const Value first_band = argument(b, &BackwardArgs::first_band),
              end_band = argument(b, &BackwardArgs::end_band);
  const Value is_unseen = equal(all.end, 0);
  bands = {max(all.begin, first_band), min(all.end, end_band)};
  exists = exists &
           select(is_unseen, differ(argument(b, &BackwardArgs::is_first_pass), 0), bands.begin < bands.end);
  partials = (all.end > end_band).to(ir::kI32);
  is_complete = is_complete & (is_unseen | (all.begin >= first_band));
}

}  // namespace attune::inline kernel_parts
