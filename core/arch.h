#pragma once

#include <array>
#include <string_view>

#include "core/fields.h"

namespace attune {

enum class Arch { kGfx942, kGfx950, kSm90a };

constexpr std::array<std::string_view, 3> enum_names(Arch) { return {"gfx942", "gfx950", "sm_90a"}; }

constexpr bool is_amd(Arch arch) { return arch != Arch::kSm90a; }

// Lanes in a wave, which NVIDIA calls a warp.
constexpr int wave_size(Arch arch) { return is_amd(arch) ? 64 : 32; }

// The most LDS (shared memory) that one workgroup can have.
constexpr int max_shared_bytes(Arch arch) {
  switch (arch) {
    case Arch::kGfx942: return 64 * 1024;
    case Arch::kGfx950: return 160 * 1024;
    case Arch::kSm90a: return 227 * 1024;
  }
  return 0;
}

}  // namespace attune
