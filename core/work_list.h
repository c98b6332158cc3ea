// A work list: the plan of one step, which a kernel makes on the device from the true lengths.
//
// A piece is a tile of a sequence's rows against a share of its keys. A workgroup computes one piece for one
// KV head at a time, and takes the next when it is free: the GPU dispatches them in order, or persistent
// workgroups draw them from the header's counter. Item i is KV head i % heads_kv of the piece at place
// i / heads_kv in that order, except among the header's bunched pieces.
//
// The order has two kinds of piece. Thin ones have so few rows that memory bounds them, and wide ones are
// bound by the matrix units. Each kind goes from its longest sequence to its shortest, and the two are mixed,
// so that they run side by side. The last thin ones are kept for the end, since they are cheap to split.
//
// In memory there is the header; the pieces, thin ones from the front and wide ones from the back; and the
// folds, which are combine's work. Packs hold kernels that rely on this, but the kernel that writes a list is
// always of the same Kernel as those that read it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "core/kernel.h"
#include "core/kernel_args.h"
#include "core/shape.h"

namespace attune {

// Wherever a split count is chosen or stored, a negative one stands for a work list. It is minus the fewest
// keys of a wide piece; thin pieces may be kThinPieceRatio times shorter. In a step that would leave the chip
// idle, both may be up to kShortStepRatio times shorter still.
constexpr int listed(int piece_keys) { return -piece_keys; }
constexpr bool is_listed(int splits) { return splits < 0; }
inline constexpr int kThinPieceRatio = 4, kShortStepRatio = 8;
inline constexpr int kDefaultList = listed(4096);
inline constexpr int kUnsplitList = listed(kMaxSeqlen);

bool is_valid_splits(int splits);
// "8 splits", or "a work list with pieces of 4096 keys".
std::string describe_splits(int splits);

// A sequence with no more rows than this is thin.
inline constexpr int kThinRows = 64;
// A workgroup of the list's kernel has a thread for each of this many sequences, or tiles, at a time.
inline constexpr int kListThreads = 512;
// It ends in the suffix by which the simulator knows a kernel that it must run even when it only estimates.
inline constexpr const char* kListEntry = "attune_list_steering";

inline constexpr int kThinShareBits = 30;

template <class Int>
struct ListHeader {
  Int pieces, wide_pieces, folds;
  Int mixed_granules;  // In the first part of the order, which has both kinds.
  Int thin_share;      // Of those, with kThinShareBits after the point, rounded up.
  Int drawn;           // The counter. Each launch leaves it at 0, as it found it.
  Int bunched_pieces;  // The first wide ones. See ListReader::item.
  Int unused;
};

// In a fold, `split` numbers the workgroups that share the tile's rows and channels.
template <class Int>
struct ListPiece {
  Int sequence, first_row, rows;
  Int split, splits;
  Int first_partial, partials_per_row;  // The first counts the partial results of one KV head.
  Int owns_groups;                      // See KernelArgs::splits_own_groups.
};

inline constexpr int kListRecordBytes = 32;
static_assert(sizeof(ListHeader<int32_t>) == kListRecordBytes &&
              sizeof(ListPiece<int32_t>) == kListRecordBytes);

// The kinds alternate in granules of this many pieces, so that each of an AMD GPU's dies, which take the
// workgroups in turn, gets as much of both.
int granule_log2(int heads_kv);

// The record that holds the piece at a place in the order. `Int` is int or ir::Value, and `scale` multiplies
// by a thin_share.
template <class Int>
Int record_of(const Int& place, const ListHeader<Int>& header, const Int& granule_log2, const Int& piece_room,
              const auto& scale, const auto& select) {
  using std::min;
  const Int granule = min(place >> granule_log2, header.mixed_granules);
  const Int thin_granules = scale(granule), thin_before = thin_granules << granule_log2;
  const Int wide = place - thin_before;
  const Int in_granule = place - (granule << granule_log2);
  const auto is_mixed_in = (granule < header.mixed_granules) & (scale(granule + 1) > thin_granules);
  return select(is_mixed_in, thin_before + in_granule,
                select(wide < header.wide_pieces, piece_room - 1 - wide, place - header.wide_pieces));
}

// The sizes of a plan's work list, and of the launches that follow it.
class ListGeometry {
 public:
  // `splits` is listed. `bounds` only sizes the list and the workspace: any lengths give the right result.
  ListGeometry(const Kernel& kernel, const Shape& bounds, int max_tokens_q, int splits, int compute_units);

  uint64_t list_bytes() const { return uint64_t{kListRecordBytes} * (1 + piece_room_ + fold_room_); }
  uint64_t workspace_bytes() const;

  // Whether the list has room for every tile that a call of this size can have.
  bool holds(int64_t batch, int64_t tokens) const;
  // The most items of such a call, and the workgroups that go through its folds. There are none of those if
  // nothing can be split.
  uint32_t most_items(int64_t batch, int64_t tokens) const;
  uint32_t combine_workgroups() const { return combine_workgroups_; }

  // Fills in the fields of `args` that follow from the geometry, but for the list's address.
  void bind(KernelArgs& args, uint64_t workspace) const;

 private:
  int64_t most_tiles(int64_t batch, int64_t tokens) const;

  Shape bounds_;
  int rows_per_tile_, head_dim_v_, piece_keys_, workers_;
  int spare_pieces_ = 0, piece_room_ = 0, fold_room_ = 0, partial_room_ = 0;
  uint32_t combine_workgroups_ = 0;
};

}  // namespace attune
