#include "simulator/chip.h"

namespace attune::sim {

const Chip* find_chip(std::string_view name) {
  static constexpr Chip kChips[] = {
      {"mi300x", "AMD Instinct MI300X", Arch::gfx942, 304, 2100, uint64_t{192} << 30, 64 << 10, 512},
      {"mi355x", "AMD Instinct MI355X", Arch::gfx950, 256, 2400, uint64_t{288} << 30, 160 << 10, 1280},
  };
  for (const Chip& chip : kChips) {
    if (chip.name == name) return &chip;
  }
  return nullptr;
}

const char* arch_name(Arch arch) { return arch == Arch::gfx942 ? "gfx942" : "gfx950"; }

}  // namespace attune::sim
