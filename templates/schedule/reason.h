// What the legality rules of both passes say.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <string>

#include "core/arch.h"

namespace attune {

using Reason = std::optional<std::string>;

inline Reason unless_one_of(std::string_view name, int value, std::initializer_list<int> allowed) {
  if (std::find(allowed.begin(), allowed.end(), value) != allowed.end()) return std::nullopt;
  return fmt::format("{} must be {}{}, not {}", name, allowed.size() > 1 ? "one of " : "",
                     fmt::join(allowed.begin(), allowed.end(), ", "), value);
}

inline Reason why_too_much_shared(Arch arch, int bytes) {
  if (bytes <= max_shared_bytes(arch)) return std::nullopt;
  return fmt::format("it needs {} bytes of shared memory, and {} has {}", bytes, to_string(arch),
                     max_shared_bytes(arch));
}

}  // namespace attune
