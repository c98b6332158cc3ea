// Which workgroups compute some rows, so that the simulator can run only those of a large launch.
#pragma once

#include <span>
#include <vector>

#include "core/launch_geometry.h"
#include "core/work_list.h"
#include "tuner/verify/inputs.h"

namespace attune {

// A work list, read back from the device.
struct HostList {
  HostList(std::span<const std::byte> bytes, const ListArg& sizes);

  std::vector<ListPiece<int32_t>> pieces;  // In the order in which they are handed out.
  std::vector<ListPiece<int32_t>> folds;
};

// `role` is attention or combine. If the splits are shared by length, any sequence's workgroups may do a row.
std::vector<WorkgroupId> grid_workgroups(const LaunchGeometry& geometry, Role role, bool shared_by_length,
                                         std::span<const Row> rows);
std::vector<WorkgroupId> listed_workgroups(const HostList& list, const KernelArgs& args, Role role,
                                           std::span<const Row> rows);

}  // namespace attune
