#include "simulator/isa/dpp.h"

#include "simulator/failure.h"

namespace attune::sim {
namespace {

constexpr int kNoLane = -1;

// A row is 16 lanes, and a bank is 4 lanes of a row.
int source_lane(unsigned control, int lane) {
  const int row = lane & ~15;
  const int column = lane & 15;
  const int count = control & 15;
  if (control < 0x100) return (lane & ~3) | (control >> (2 * (lane & 3)) & 3);  // quad_perm
  switch (control & ~15U) {
    case 0x100: return column + count < 16 ? lane + count : kNoLane;  // row_shl
    case 0x110: return column >= count ? lane - count : kNoLane;      // row_shr
    case 0x120: return row | ((column - count) & 15);                 // row_ror
    case 0x150: return row | count;                                   // row_newbcast
    default: break;
  }
  switch (control) {
    case 0x130: return lane < 63 ? lane + 1 : kNoLane;  // wave_shl
    case 0x134: return (lane + 1) & 63;                 // wave_rol
    case 0x138: return lane - 1;                        // wave_shr
    case 0x13c: return (lane - 1) & 63;                 // wave_ror
    case 0x140: return lane ^ 15;                       // row_mirror
    case 0x141: return lane ^ 7;                        // row_half_mirror
    case 0x142: return row - 1;                         // row_bcast:15
    case 0x143: return lane >= 32 ? 31 : kNoLane;       // row_bcast:31
    default: fail(Status::launch_failure, "unknown DPP control {:#x}", control);
  }
}

}  // namespace

DppRoute::DppRoute(const Instruction& instruction, LaneMask exec) {
  const uint32_t word = instruction.words[1];
  const bool writes_without_source = (word >> 19 & 1) != 0;  // bound_ctrl
  for (int lane = 0; lane < kLanes; ++lane) {
    const int from = source_lane(word >> 8 & 0x1ff, lane);
    from_[lane] = from != kNoLane && (exec >> from & 1) != 0 ? from : kNoLane;
    const bool is_enabled = (word >> (28 + lane / 16) & word >> (24 + lane / 4 % 4) & 1) != 0;
    if (is_enabled && (from_[lane] != kNoLane || writes_without_source))
      written_lanes_ |= LaneMask{1} << lane;
  }
  written_lanes_ &= exec;
}

Lanes DppRoute::gather(const Lanes& source) const {
  Lanes result;
  for (int lane = 0; lane < kLanes; ++lane) result[lane] = from_[lane] == kNoLane ? 0 : source[from_[lane]];
  return result;
}

}  // namespace attune::sim
