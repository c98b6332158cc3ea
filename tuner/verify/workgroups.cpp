#include "tuner/verify/workgroups.h"

#include <algorithm>
#include <cstring>

namespace attune {
namespace {

template <class Record>
Record record_at(std::span<const std::byte> bytes, size_t index) {
  if (index >= bytes.size() / kListRecordBytes) throw Error("the work list leads outside itself");
  Record record;
  std::memcpy(&record, &bytes[index * kListRecordBytes], sizeof(record));
  return record;
}

}  // namespace

HostList::HostList(std::span<const std::byte> bytes, const ListArg& sizes) {
  const auto header = record_at<ListHeader<int32_t>>(bytes, 0);
  const auto scale = [&](int granules) {
    return static_cast<int>(int64_t{granules} * header.thin_share >> kThinShareBits);
  };
  const auto select = [](bool condition, int first, int second) { return condition ? first : second; };
  for (int place = 0; place < header.pieces; ++place) {
    const int record = record_of(place, header, sizes.granule_log2, sizes.piece_room, scale, select);
    pieces.push_back(record_at<ListPiece<int32_t>>(bytes, 1 + record));
  }
  for (int place = 0; place < header.folds; ++place)
    folds.push_back(record_at<ListPiece<int32_t>>(bytes, 1 + sizes.piece_room + place));
}

std::vector<WorkgroupId> grid_workgroups(const LaunchGeometry& geometry, Role role, bool shared_by_length,
                                         std::span<const Row> rows) {
  std::vector<WorkgroupId> workgroups;
  for (const auto& [sequence, position, head] : rows) {
    if (role == Role::kCombine) {
      std::ranges::copy(geometry.combine_workgroups(sequence, position, head),
                        std::back_inserter(workgroups));
      continue;
    }
    const int first = shared_by_length ? 0 : sequence;
    const int end = shared_by_length ? static_cast<int>(geometry.attention_grid().y) : sequence + 1;
    for (int other = first; other < end; ++other)
      std::ranges::copy(geometry.attention_workgroups(other, position, head), std::back_inserter(workgroups));
  }
  return workgroups;
}

std::vector<WorkgroupId> listed_workgroups(const HostList& list, const KernelArgs& args, Role role,
                                           std::span<const Row> rows) {
  // An empty selection would stand for the whole grid, so it always has the first.
  std::vector<WorkgroupId> workgroups(1);
  const bool folds = role == Role::kCombine;
  for (uint32_t place = 0; const ListPiece<int32_t>& piece : folds ? list.folds : list.pieces) {
    for (const auto& [sequence, position, head] : rows) {
      const int row = position * args.group_size + head % args.group_size - piece.first_row;
      if (sequence != piece.sequence || row < 0 || row >= piece.rows) continue;
      const uint32_t item = place * args.heads_kv + head / args.group_size;
      workgroups.push_back({folds ? item % args.combine_workgroups : item});
    }
    ++place;
  }
  return workgroups;
}

}  // namespace attune
