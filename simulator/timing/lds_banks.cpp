#include "simulator/timing/lds_banks.h"

#include <algorithm>
#include <vector>

namespace attune::sim {
namespace {

struct Phases {
  int banks;
  // The phases of lanes 0 to 31. Those of lanes 32 to 63 repeat them.
  std::vector<uint32_t> lanes;
};

const Phases& phases_of(Arch arch, const Access& access) {
  static const Phases kHalves{32, {0xffffffff}};
  static const Phases kQuarters{32, {0x0000ffff, 0xffff0000}};
  static const Phases kEighths{32, {0x000000ff, 0x0000ff00, 0x00ff0000, 0xff000000}};
  static const Phases kPairedEighths{32, {0x00f0000f, 0x000f00f0, 0xf0000f00, 0x0f00f000}};
  static const Phases kWideHalves{64, {0xffffffff}};
  static const Phases kWideQuarters{64, {0x0ff0f00f, 0xf00f0ff0}};
  const bool is_wide = arch == Arch::gfx950 && !access.is_write;
  if (access.bytes <= 4) return kHalves;
  if (access.bytes == 8) return is_wide ? kWideHalves : kQuarters;
  if (access.is_write) return kEighths;
  return is_wide && access.bytes == 16 ? kWideQuarters : kPairedEighths;
}

int phase_cycles(const Access& access, LaneMask lanes, int banks) {
  uint32_t wanted[64][32];  // For each bank, the different dwords.
  int counts[64] = {};
  for_each_lane(lanes, [&](int lane) {
    const uint32_t first = access.addresses[lane] / 4;
    for (uint32_t dword = first; dword < first + (access.bytes + 3) / 4; ++dword) {
      const int bank = dword % banks;
      uint32_t* end = wanted[bank] + counts[bank];
      if (std::find(wanted[bank], end, dword) == end) wanted[bank][counts[bank]++] = dword;
    }
  });
  return std::max(1, *std::ranges::max_element(counts));
}

}  // namespace

BankCycles bank_cycles(Arch arch, const Access& access) {
  const Phases& phases = phases_of(arch, access);
  BankCycles cycles;
  for (const int half : {0, 32}) {
    for (const LaneMask lanes : phases.lanes) {
      const int phase = phase_cycles(access, lanes << half & access.lanes, phases.banks);
      cycles.total += phase;
      cycles.conflicts += phase - 1;
    }
  }
  return cycles;
}

}  // namespace attune::sim
