#include "templates/schedule/list_reader.h"

#include "core/contract.h"
#include "core/launch_geometry.h"
#include "generator/wave.h"
#include "templates/attention/arguments.h"

namespace attune::inline kernel_parts {
namespace {

// Where launches overlap, the list may still be being written when this kernel starts.
template <class Record>
Record load_record(Value address) {
  constexpr int kWords = kListRecordBytes / sizeof(int32_t);
  Builder& b = address.builder();
  return with_members<Record>(traits(b.arch()).overlapped_launches
                                  ? b.load(ir::kI32[kWords], address).elements()
                                  : b.load_constant(ir::kI32[kWords], address).elements());
}

}  // namespace

Value has_list(Builder& b) { return differ(argument(b, &ListArg::address), 0); }

Value list_record(Value index) {
  return step(argument(index.builder(), &ListArg::address), index + 1, kListRecordBytes);
}

// Invariant numerics give each slice a group of segments.
Value combine_slices_log2(const Problem& problem, const Allotment& allotment) {
  Builder& b = allotment.splits.builder();
  const Value groups = first_key_of_segment(allotment.partials_per_row - 1) / kGroupKeys + 1;
  const Value wanted = problem.invariant() ? select(allotment.owns_groups > 0, 1, groups)
                                           : ceil_div(allotment.splits, kSplitsPerCombineSlice);
  Value log2 = b.i32(0);
  for (int slices = 1; slices < kMaxCombineSlices; slices *= 2) log2 = log2 + (wanted > slices).to(ir::kI32);
  return log2;
}

ListReader::ListReader(Builder& b)
    : b_(b), header_(load_record<ListHeader<Value>>(argument(b, &ListArg::address))) {}

Value ListReader::items() const {
  return unsigned_min(header_.pieces, argument(b_, &ListArg::piece_room)) *
         argument(b_, &KernelArgs::heads_kv);
}

Value ListReader::fold_items() const {
  return unsigned_min(header_.folds, argument(b_, &ListArg::fold_room)) * argument(b_, &KernelArgs::heads_kv);
}

TileShare ListReader::item(const Variant& variant, Value index) const {
  const Value place = divide(index, &KernelArgs::by_heads_kv), room = argument(b_, &ListArg::piece_room);
  const auto scale = [&](Value granules) {
    return (granules.to(ir::kI64) * header_.thin_share.to(ir::kI64) >> kThinShareBits).to(ir::kI32);
  };
  const Value record =
      record_of(place, header_, argument(b_, &ListArg::granule_log2), room, scale,
                [](Value condition, Value first, Value second) { return select(condition, first, second); });
  const Value head_kv = index - place * argument(b_, &KernelArgs::heads_kv);
  if (!traits(b_.arch()).one_l2 || variant.schedule.kind == Template::kDecode)
    return share_at(variant, unsigned_min(record, room - 1), head_kv);

  // Neighbouring wide pieces read the same keys, and find them in L2 only if they start together. So a bunch
  // of them goes through the KV heads one at a time. With an L2 for each die, the dies do that by themselves.
  constexpr int kBunch = 16;
  const Value wide = room - 1 - record, in_bunch = wide & (kBunch - 1);
  const Value count = max(min(header_.bunched_pieces - (wide - in_bunch), kBunch), 1);
  const Value number = in_bunch * argument(b_, &KernelArgs::heads_kv) + head_kv;
  const Value its_head = ((number.to(ir::kF32) + 0.5) * reciprocal(count.to(ir::kF32))).to(ir::kI32);
  const Value is_bunched = wide < header_.bunched_pieces;
  return share_at(
      variant,
      unsigned_min(select(is_bunched, record + in_bunch - (number - its_head * count), record), room - 1),
      select(is_bunched, unsigned_min(its_head, argument(b_, &KernelArgs::heads_kv) - 1), head_kv));
}

TileShare ListReader::fold(const Variant& variant, Value index) const {
  const Value place = divide(index, &KernelArgs::by_heads_kv);
  return share_at(variant, argument(b_, &ListArg::piece_room) + place,
                  index - place * argument(b_, &KernelArgs::heads_kv));
}

TileShare ListReader::share_at(const Variant& variant, Value record, Value head_kv) const {
  constexpr int kMostSplitOrShare = (1 << 22) - 1;
  const auto piece = load_record<ListPiece<Value>>(list_record(record));
  const Value room = argument(b_, &ListArg::partial_room);
  const Value first_row = unsigned_min(piece.first_row, kMaxSeqlen);
  const Value rows = unsigned_min(piece.rows, variant.schedule.rows_per_workgroup());
  const Value first = unsigned_min(piece.first_partial, room);
  const Value per_row = unsigned_min(piece.partials_per_row, room);
  const Value splits = select(rows * per_row <= room - first, max(unsigned_min(piece.splits, per_row), 1), 1);
  // The KV heads' tiles follow one another.
  const Value tile_begins = first * argument(b_, &KernelArgs::heads_kv) + head_kv * rows * per_row;
  const Value rows_before = first_row + head_kv * argument(b_, &KernelArgs::group_size);
  return {.sequence = unsigned_min(piece.sequence, argument(b_, &KernelArgs::batch) - 1),
          .head_kv = head_kv,
          .first_row = first_row,
          .most_rows = rows,
          .split = unsigned_min(piece.split, kMostSplitOrShare),
          .allotment = {splits, tile_begins - rows_before * per_row, per_row, piece.owns_groups}};
}

// The workgroups begin with the first items. Each item is followed by one draw, so the counter ends at 0.
Value ListReader::draw() const {
  const Value counter = argument(b_, &ListArg::address) + offsetof(ListHeader<int32_t>, drawn);
  return workgroup_count(b_) + unsigned_min(count_up(counter, items() - 1), items());
}

}  // namespace attune::inline kernel_parts
